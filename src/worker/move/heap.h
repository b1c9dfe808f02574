/* What a move does with the heap from which a context's kernels malloc. It copies the heap's bytes and the heads of its
 * lists, and then *probes* it in both workers: one thread takes blocks of ever smaller sizes until none is left, and
 * frees them again. The two must be given the same addresses. The context must have no work, and is named by its
 * handle. */
#pragma once

#include "worker/addresses/heaps.h"

/* An empty heap is used up by a few blocks of each size. */
enum { HEAP_PIECE = 256 << 10, HEAP_BLOCKS_IF_EMPTY = 128 };

struct heap_probe {
    uint64_t first;       /* the first block's address */
    uint64_t digest;      /* of each block's size, and its distance from the first */
    uint64_t is_complete; /* it has run out of memory, and not of time or its number of blocks */
};

/* A heap stays when the code that has used it is unloaded, and so do its blocks. */
bool heap_is_made(const struct object *context);

/* Unless the context has a heap, makes one: at `address`, if it can. */
CUresult heap_make(uint64_t context, uint64_t address);

CUresult heap_probe(uint64_t context, uint64_t most_blocks, struct heap_probe *out);

CUresult heap_locate(uint64_t context, struct heap_place *out);
