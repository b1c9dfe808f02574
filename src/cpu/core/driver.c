#include "cpu/core/driver.h"

#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static atomic_bool initialised;
static bool forked;
static bool is_blocked; /* guarded by the lock */
static pthread_cond_t unblocked = PTHREAD_COND_INITIALIZER;
static _Thread_local bool forbidden;

/* A forked child cannot use the driver: it has none of the threads that run work, and the lock may have been held at
 * the fork. */
static void on_fork_child(void)
{
    forked = true;
    initialised = false;
}

CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0);
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (!atomic_exchange(&initialised, true))
        pthread_atfork(NULL, NULL, on_fork_child);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    REQUIRE(version);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult driver_enter_even_if_blocked(void)
{
    if (!initialised)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (forbidden)
        return CUDA_ERROR_NOT_PERMITTED;
    pthread_mutex_lock(&driver_lock);
    return CUDA_SUCCESS;
}

CUresult driver_enter(void)
{
    TRY(driver_enter_even_if_blocked());
    while (is_blocked)
        pthread_cond_wait(&unblocked, &driver_lock);
    return CUDA_SUCCESS;
}

void driver_block_calls(bool block)
{
    is_blocked = block;
    pthread_cond_broadcast(&unblocked);
}

void driver_forbid_calls(void)
{
    forbidden = true;
}

void driver_leave(const CUresult *entered)
{
    if (*entered == CUDA_SUCCESS)
        pthread_mutex_unlock(&driver_lock);
}

uint64_t driver_new_id(void)
{
    static uint64_t last;
    return ++last;
}

uint64_t driver_thread_id(void)
{
    static _Thread_local uint64_t id;
    if (!id)
        id = driver_new_id();
    return id;
}

uint64_t driver_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void driver_report(const char *line)
{
    (void)fprintf(stderr, "yonder: %s\n", line);
}
