/* What every file of the CPU device's driver shares: the driver's one lock, and the macros that begin an API function.
 *
 * Every function in the headers under cpu/ must be called with that lock held, unless its comment says otherwise.
 * Kernels, large copies and host functions run without the lock. A function that waits or compiles releases it
 * meanwhile; another thread may then destroy any object, so the caller must check its handles again afterwards. */
#pragma once

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

extern pthread_mutex_t driver_lock;

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUresult try_result = (call);                                                                                  \
        if (try_result != CUDA_SUCCESS)                                                                                \
            return try_result;                                                                                         \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

/* Begins an API function: takes the lock, which is released when the function returns. Returns an error instead before
 * cuInit, in a forked child, and on a thread that runs host functions. */
#define DRIVER_ENTER()                                                                                                 \
    __attribute__((cleanup(driver_leave))) const CUresult driver_entered = driver_enter();                             \
    TRY(driver_entered)

CUresult driver_enter(void);
void driver_leave(const CUresult *entered);

/* For checkpoints: while calls are blocked, driver_enter waits. */
void driver_block_calls(bool block);
CUresult driver_enter_even_if_blocked(void);

/* From now on the calling thread's API calls fail with CUDA_ERROR_NOT_PERMITTED. */
void driver_forbid_calls(void);

/* A number that nothing else in this process has had. */
uint64_t driver_new_id(void);

/* A number for the calling thread. Unlike a pthread_t, it is not reused after the thread ends. */
uint64_t driver_thread_id(void);

/* Needs no lock. */
uint64_t driver_now_ns(void);

/* Reports a fault in the program's own code. It prints to standard error, like a kernel's assertion, so that it reaches
 * the program's user and not the server's log. Needs no lock. */
void driver_report(const char *line);

static inline void *pointer_of(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): device memory is this process's */
}

static inline CUdeviceptr address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

static inline size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}
