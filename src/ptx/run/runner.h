/* A run is one kernel launch. A runner is a host thread's state for running its blocks, one at a time: the block's
 * threads, its shared and local memory, and the way out when the kernel faults. */
#pragma once

#include "ptx/common/error.h"
#include "ptx/common/limits.h"
#include "ptx/device/abi.h"
#include "ptx/run/launch.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>

enum { MAX_WARPS = PTX_MAX_BLOCK_THREADS / PTX_WARP_SIZE, BARRIER_COUNT = 16 };

struct run {
    const struct ptx_launch *launch;
    const char *name;
    kernel_entry *entry;
    struct kernel_needs needs;
    struct block block; /* what all blocks have in common */
    uint64_t block_count, blocks_per_claim;
    atomic_uint_least64_t next_block;
    /* Asks the pool for one more thread, to start a block that the running ones seem to be waiting for. */
    void (*add_thread)(struct run *run);

    /* The thread pool's lock guards the rest. */
    struct run *next;
    struct runner *runners;
    unsigned wanted, helpers; /* pool threads that were asked for and have not joined; and those that have */
    CUresult result;
    struct ptx_error *error;
};

/* What the scheduler knows of a warp beyond `struct warp`, as masks of lanes. Lanes that are spinning or at a barrier
 * are also pending. */
struct warp_state {
    u32 ready, spinning, at_barrier;
};

struct barrier {
    u32 expected, arrived; /* threads, counted in whole warps as on a GPU; 0 expects all that are live */
    u32 waiting;           /* a mask of the warps that wait here */
    u32 true_count, any_false;
};

struct mapping {
    u8 *start;
    size_t size;
};

struct runner {
    struct block block; /* first, so that a host function can cast its block to the runner */
    struct run *run;
    struct runner *next; /* of the same run */
    pthread_t thread;
    volatile bool working; /* while it is set, a SIGSEGV or SIGBUS on this thread is the kernel's */
    sigjmp_buf escape;
    CUresult result;
    struct ptx_error cause;
    void *fault_address;
    uint64_t spinning_since;

    unsigned warp_count, thread_count;
    struct warp warps[MAX_WARPS];
    struct warp_state states[MAX_WARPS];
    struct barrier barriers[BARRIER_COUNT];
    struct thread threads[PTX_MAX_BLOCK_THREADS];
    struct mapping shared, local, signal_stack;

    FILE *output; /* collects printf's output until the runner leaves the run */
    char *output_bytes;
    size_t output_length;
};

/* The calling thread's runner, which is made on first use. NULL if memory ran out. */
struct runner *runner_get(void);

/* Prepares the runner's memory for `runner->run`, and calls `work`. A fault or a runner_fail ends `work` early; it is
 * then returned, and described in `runner->cause`. */
CUresult runner_work(struct runner *runner, void (*work)(struct runner *runner));

/* Fails the kernel, from within runner_work. It leaves by a long jump, so the caller must hold no lock. */
_Noreturn void runner_fail(struct runner *runner, CUresult result, const char *cause);
