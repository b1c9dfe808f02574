/* What the driver says about one kernel launch, and the cores that it runs on. */
#pragma once

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct heap;
struct texture_access;

struct ptx_launch {
    uint32_t grid[3], block[3];
    uint32_t dynamic_shared_bytes;
    const void *params;       /* param_bytes bytes, laid out as the kernel's `params` say */
    bool cooperative;         /* all blocks run at once, each on a host thread, so allow only a few per core */
    size_t stack_bytes;       /* CU_LIMIT_STACK_SIZE, or 0 */
    struct heap *heap;        /* may be NULL if the kernel calls neither malloc nor free */
    const atomic_bool *abort; /* may be NULL; once true, the run ends soon with CUDA_ERROR_LAUNCH_FAILED */
    /* Performs a texture or surface instruction, or fails the kernel and says why. May be NULL. */
    CUresult (*texture)(struct texture_access *access, const char **cause);
};

/* The cores that kernels run on: the device's multiprocessor count. %clock64 counts nanoseconds (1 GHz). */
unsigned ptx_core_count(void);
