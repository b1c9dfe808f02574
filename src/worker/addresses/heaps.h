/* Where the heap lies from which a context's kernels malloc, and how to have it lie there again. No call tells.
 *
 * NVIDIA's driver maps it when the first such kernel is launched, or its graph instantiated. It goes above all else in
 * the *low zone*, a range of the driver's own that grows with streams and events. The allocator's state is in the heap,
 * but for the *heads* of its lists of blocks. Those lie in a page that was mapped while code was loaded. This file sees
 * both mappings by standing in for ioctl. The CPU device just reports them. None of this is documented, so a move
 * checks the result; see move/heap.h. Any thread may call these functions. */
#pragma once

#include "base/spans.h"
#include "worker/core/object.h"

enum { HEAPS_PAGE = 2 << 20 };

/* A part that is not known is empty. */
struct heap_place {
    struct span bytes, heads;
};

/* For once the driver is loaded. */
void heaps_start(void);

/* Until it is given null, what this thread maps comes from loading code into that context. */
void heaps_watch_load(const struct object *context);

/* Whether a heap may have been mapped since the last call. */
bool heaps_take_news(void);

/* Only the CPU device says where the heads are. */
struct heap_place heaps_find(CUcontext context);

/* Appends the address of each page that may hold them, and that the context's kernels can read. */
void heaps_list_pages(const struct object *context, struct buffer *addresses);

/* Looks for the heads of that heap in a copy of such a page. Returns how often they seem to be there, and leaves the
 * last of those in `heads`. */
size_t heaps_search_page(struct span heap, uint64_t address, const uint64_t *copy, struct span *heads);

/* From the first to the second, the current context's heap would be mapped at `address`, if that is within reach. The
 * low zone is filled up to there. */
void heaps_begin_steering(uint64_t address, struct buffer *fillers);
void heaps_end_steering(struct buffer *fillers);

/* For ioctl: the driver's kernel module has granted a request, whose parameters began with that span. */
void heaps_note_request(unsigned long request, struct span span);
