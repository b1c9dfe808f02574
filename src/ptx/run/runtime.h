/* What the files of the kernel runtime share. A run is one launch; a runner is a host thread that takes its blocks. */
#pragma once

#include "ptx/compile/translate.h"
#include "ptx/device/abi.h"

#include <setjmp.h>
#include <stdio.h>

enum { MAX_WARPS = PTX_MAX_BLOCK_THREADS / PTX_WARP_SIZE, BARRIER_COUNT = 16 };

#define for_each_lane(lane, mask)                                                                                      \
    for (u32 lane##_rest = (mask), lane; lane##_rest && (lane = __builtin_ctz(lane##_rest), true);                     \
         lane##_rest &= lane##_rest - 1)

struct run {
    const struct ptx_launch *launch;
    const char *name;
    kernel_entry *entry;
    struct kernel_needs needs;
    struct block block; /* what all blocks have in common */
    uint64_t block_count, blocks_per_claim;
    atomic_uint_least64_t next_block;

    /* Under the pool's lock. */
    struct run *next;
    struct runner *runners;
    unsigned wanted, helpers; /* pool threads still to join, and at work */
    CUresult result;
    struct ptx_error *error;
};

/* What the scheduler knows of a warp beyond `struct warp`. `spinning` and `parked` lanes are also pending. */
struct warp_state {
    u32 ready, spinning, parked;
};

struct barrier {
    u32 expected, arrived; /* threads, counted in whole warps as on a GPU; 0 expects all that are live */
    u32 waiting;           /* warps */
    u32 votes, dissent;
};

struct mapping {
    u8 *start;
    size_t size;
};

struct runner {
    struct block block; /* first, so that the host functions can get here from it */
    struct run *run;
    struct runner *next;   /* of the same run */
    volatile bool working; /* a fault on this thread is now a kernel's */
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

    FILE *output; /* printf's, until the runner leaves the run */
    char *output_bytes;
    size_t output_length;
};

/* pool.c */

CUresult pool_run(struct run *run);

/* Starts one more block at once, if any is left: those under way seem to be waiting for it. */
void pool_widen(struct run *run);

/* runner.c */

/* The calling thread's, made on first use. NULL if memory ran out. */
struct runner *runner_get(void);

/* Runs blocks of `runner->run` until none is left. A failure is described in `cause`. */
CUresult runner_work(struct runner *runner);
_Noreturn void runner_fail(struct runner *runner, CUresult result, const char *cause);

/* schedule.c */

void schedule_block(struct runner *runner);

/* collective.c */

/* Gives each lane of `group` the result of the warp operation that they all wait for. */
void collective_complete(struct thread *threads, u32 group);

/* host.c, print.c and heap.c */

extern const struct host host_functions;
u64 host_clock(void);
void host_print(struct block *block, u8 *const *arguments);
void host_flush_output(struct runner *runner);
void heap_allocate(struct block *block, u8 *const *arguments);
void heap_release(struct block *block, u8 *const *arguments);

/* The heap lasts while any program holds it. */
void heap_hold(void);
void heap_drop(void);
