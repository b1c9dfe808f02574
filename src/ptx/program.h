/* Runs PTX on the host's cores: all that the CPU device's driver needs of the translator.
 *
 * Device pointers are plain addresses in this process. Every function may be called from any thread. */
#pragma once

#include "ptx/common/error.h"
#include "ptx/common/limits.h"
#include "ptx/run/launch.h"

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One loaded image with its own copy of the module variables: a CUmodule. */
struct ptx_program;

struct ptx_param {
    uint32_t offset, size;
};

/* A kernel of a program, which owns it. */
struct ptx_kernel {
    const char *name;
    const struct ptx_param *params;
    uint32_t param_count;
    uint32_t param_bytes;
    uint32_t shared_bytes;      /* static */
    uint32_t local_bytes;       /* of each thread */
    uint32_t const_bytes;       /* of the whole program */
    uint32_t max_threads;       /* from .maxntid or .reqntid, or PTX_MAX_BLOCK_THREADS */
    uint32_t required_block[3]; /* from .reqntid, or zeros */
    uint32_t target_sm;         /* from .target: 75 for sm_75 */
};

/* A __device__, __constant__ or __managed__ variable. A managed one lies in pages that hold nothing else. */
struct ptx_variable {
    const char *name;
    void *address;
    size_t size;
    bool managed;
    bool constant;
};

/* Loads a fat binary wrapper, a fat binary or NUL-ended PTX text, and keeps no pointer into it. Kernels are compiled
 * on first use. Fails with CUDA_ERROR_INVALID_PTX, CUDA_ERROR_NO_BINARY_FOR_GPU (a cubin too),
 * CUDA_ERROR_INVALID_IMAGE or CUDA_ERROR_OUT_OF_MEMORY. */
CUresult ptx_program_load(const void *image, struct ptx_error *error, struct ptx_program **program);

/* Links `count` images into one new image that ptx_program_load takes; the caller frees it with free. */
CUresult ptx_link(const void *const *images, size_t count, struct ptx_error *error, void **image, size_t *size);

/* No kernel of the program may be running. */
void ptx_program_destroy(struct ptx_program *program);

size_t ptx_program_kernel_count(const struct ptx_program *program);
struct ptx_kernel *ptx_program_kernel(struct ptx_program *program, size_t index);
struct ptx_kernel *ptx_program_find_kernel(struct ptx_program *program, const char *name); /* or NULL */

size_t ptx_program_variable_count(const struct ptx_program *program);
const struct ptx_variable *ptx_program_variable(const struct ptx_program *program, size_t index);
const struct ptx_variable *ptx_program_find_variable(const struct ptx_program *program, const char *name); /* or NULL */

/* Translates and compiles the kernel, or takes it from the cache; cheap after the first call. ptx_kernel_run does
 * this by itself: call it in cuLaunchKernel so that the error is immediate. Fails with CUDA_ERROR_INVALID_PTX (the
 * text names the instruction), CUDA_ERROR_JIT_COMPILER_NOT_FOUND or CUDA_ERROR_OUT_OF_MEMORY. */
CUresult ptx_kernel_prepare(struct ptx_kernel *kernel, struct ptx_error *error);

/* Whether a prepared kernel has a loop that can see other threads' progress, or the clock. */
bool ptx_kernel_polls(const struct ptx_kernel *kernel);

/* Runs a grid to its end on the calling thread and a shared pool. Runs on different threads overlap, and none can
 * starve another. The kernel's printf output is on standard output when this returns. A kernel's faults are
 * CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_ASSERT and CUDA_ERROR_LAUNCH_FAILED (trap),
 * which the driver makes sticky; a shape that the kernel cannot take is CUDA_ERROR_INVALID_VALUE. The first run
 * installs handlers for SIGSEGV and SIGBUS, which pass on what is not a kernel's. */
CUresult ptx_kernel_run(struct ptx_kernel *kernel, const struct ptx_launch *launch, struct ptx_error *error);
