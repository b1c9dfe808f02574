/* The driver's cache of compiled code, which NVRTC uses from CUDA 12.9 through a private table. Without it, cuDNN
 * compiles its attention kernels again in every process, for seconds. It lies on the program's machine.
 *
 * NVRTC asks for PTX, and then for machine code. An entry's name is a digest of all that NVRTC gives the driver, so an
 * entry is found only where NVIDIA's cache could find it too. The second question lacks options such as --ftz, which
 * change the PTX that the code is made from, so its name also covers the first's. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

/* Whether the code at this address is known to use the table as described here. nvJitLink uses it too, and is not. */
bool compiler_cache_serves(const void *caller);

struct compiler_cache_key;

/* The table's slots 1, 2, 3, 4 and 6. After any error, NVRTC compiles. `is_specific` is 1 for a target such as sm_90a.
 */
CUresult compiler_cache_create_key(struct compiler_cache_key **out, int product, const void *input, unsigned size,
                                   const char *options, const char *host, const char *compiler, int architecture,
                                   uintptr_t is_specific);
CUresult compiler_cache_destroy_key(struct compiler_cache_key *key);
CUresult compiler_cache_get(const struct compiler_cache_key *key, int part, void **bytes, unsigned *size);
CUresult compiler_cache_put(const struct compiler_cache_key *key, int part, const void *bytes, unsigned size);
CUresult compiler_cache_free(void *bytes);
