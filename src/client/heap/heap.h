/* Heaps: the allocations of one context, or of one stream-ordered pool, in chunks of an arena. As in NVIDIA's driver,
 * small allocations share a slab and each larger one has a chunk to itself.
 *
 * A free leaves its fence on the chunk. The chunk is unmapped only once its fences have been passed, and gives memory
 * only to a stream whose work follows them. Other processes can reach a chunk only while the program has it exported,
 * which CUDA forbids past the free.
 *
 * Allocations are entered in the table of ranges, whose `chunk` leads back here. One lock guards all heaps. */
#pragma once

#include "client/heap/arena.h"
#include "client/state/range.h"

struct heap_usage {
    uint64_t reserved, reserved_high, used, used_high;
};

/* Whether allocations on this worker come from its arena. */
bool heap_serves(struct remote *remote);

/* Allocates `range->span.size` bytes in the heap of `range->pool` or, if that is null, of `range->context`. Completes
 * the range, and enters it. `stream` is the one that it is ordered in, or null if any may use it at once. */
CUresult heap_allocate(struct range *range, const struct stream *stream);

/* For a range that has left the table. `fence` is null if no work can still use it. */
void heap_free(const struct range *range, const struct fence *fence);

/* Whether the range may stay mapped for a while after its free, within the bound on such memory. */
bool heap_can_keep(const struct range *range);

/* Gives the reference by which other processes reach the range's chunk. */
CUresult heap_export(const struct range *range, yd_export_ref *ref);

/* Maps another process's chunk in the heap of `range->context`, and enters the range, whose start is given as an offset
 * in that chunk. */
CUresult heap_import(struct range *range, const yd_export_ref *ref);

/* Releases what heaps hold beyond their thresholds, as a pool does when the program synchronises. Returns `result`. */
CUresult heap_after_wait(CUresult result);

/* Sees to it that the worker's figure of free memory counts all that the program has freed. */
void heap_catch_up(void);

/* Releases all that the program is not using, for a call that has run out of memory. Returns whether there was any. */
bool heap_reclaim(void);

/* Call it once the context has ended, and its ranges have left the table. */
void heap_end_context(CUcontext context);

/* ---- Pools */

void heap_set_threshold(CUmemoryPool pool, uint64_t threshold);
void heap_trim(CUmemoryPool pool, uint64_t keep);
struct heap_usage heap_usage(CUmemoryPool pool);

/* `attribute` is one of the two high-water marks. */
void heap_reset_high(CUmemoryPool pool, CUmemPool_attribute attribute);

/* Its allocations outlive it. */
void heap_end_pool(CUmemoryPool pool);
