/* The shortcut `arenas`: the client picks the addresses of device memory, so that allocating need not wait.
 *
 * Each worker reserves a range of addresses, its arena. The client places chunks there, and the worker backs each with
 * virtual memory. heap/heap.h divides chunks among the program's allocations. Every chunk has an unmapped granule on
 * each side, and addresses are used again only after the whole arena has been, so a stray access faults.
 *
 * Why it is exact. The worker holds a reserve of physical memory, charged to the lease. A chunk is posted only while
 * the reserve covers it and every other that the worker has not confirmed, so a posted chunk cannot run out of memory.
 * Any other chunk waits for the worker's answer. The worker maps a chunk before it reads the next call, so no use of an
 * address can precede its mapping. Memory never passes from one worker to another but through the driver, which clears
 * it. Before this process is told that memory has run out, all that is held ahead or on its way back is released, and
 * cuMemGetInfo counts it as free. What other processes can miss is bounded: see YD_SLACK_SHARE.
 *
 * The heap's lock must be held for all functions but arena_await and the handlers of messages. */
#pragma once

#include "client/heap/slab.h"
#include "client/work/fence.h"

#include <sys/queue.h>

struct chunk {
    struct span span;
    struct arena *arena;
    struct heap *heap;
    struct slab *slab; /* null if it holds a single allocation */
    size_t allocations;
    struct fences fences; /* of the allocations that have been freed */
    bool exported;
    yd_export_ref ref;       /* if it is exported, or is another process's */
    uint64_t ticket;         /* its place among the chunks that the worker has been told to unmap */
    TAILQ_ENTRY(chunk) link; /* in a list of its heap, or among those that are being unmapped */
};

TAILQ_HEAD(chunks, chunk);

/* Opens the worker's arena the first time. Returns null if it has none. */
struct arena *arena_open(struct remote *remote);

/* Whether the program's own allocations can go there, and not only other processes' memory. */
bool arena_allocates(const struct arena *arena);

/* How much freed memory a heap may keep mapped without a threshold that says so. */
uint64_t arena_slack(const struct arena *arena);

/* `size` is a multiple of the granule. */
CUresult arena_map(struct arena *arena, size_t size, struct chunk **chunk);
CUresult arena_import(struct arena *arena, size_t size, const yd_export_ref *ref, struct chunk **chunk);

/* No work may still use the chunk. */
void arena_unmap(struct chunk *chunk);

/* Iterates over the chunks of a worker that are mapped. `address` starts at 0. */
struct chunk *arena_next(const struct remote *remote, uint64_t *address);

/* Unmaps the granule that is kept for the next slab and, if `reserve_too`, has the worker release its reserve. Returns
 * whether there was any such memory, or some is still on its way back. */
bool arena_shrink(struct remote *remote, bool reserve_too);

/* Waits until the workers have released the chunks that were unmapped: always, or only if those have become many. */
void arena_await(bool always);

/* Handle MESSAGE_MAPPED and MESSAGE_UNMAPPED. */
void arena_note_mapped(struct remote *remote, uint64_t size);
void arena_note_unmapped(struct remote *remote);
