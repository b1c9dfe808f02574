/* A region of mirrored memory, and its twin: a copy of what the other end is known to hold. */
#pragma once

#include "base/spans.h"
#include "mirror/lines.h"
#include "mirror/userfault.h"

#include <stdatomic.h>

enum region_flags {
    REGION_TRACKED = 1,   /* Linux tells which of its pages were written; see userfault.h */
    REGION_PADDED = 2,    /* it starts at a block, and the rest of its last block is its own too */
    REGION_UNSEEN = 4,    /* it holds zeros, and the program does not know its address yet */
    REGION_PAGED = 8,     /* its blocks are mirrored only while the program uses them, and start absent */
    REGION_FOREIGN = 16,  /* the program mapped it, and may unmap it at any time */
    REGION_BORROWED = 32, /* pageable memory that only graphs copy, so it is scanned only for them */
    REGION_MIGRATES = 64, /* managed memory, whose pages move to the processor that touches them */
};

enum block_state {
    BLOCK_PRESENT,
    BLOCK_ABSENT,    /* only the device has it */
    BLOCK_REQUESTED, /* the client has asked for it */
    BLOCK_ARRIVING,  /* its lines collect in the client's twin */
};

struct block {
    _Atomic uint8_t state;
    uint8_t evictions;   /* how often it was evicted, and then needed again */
    uint8_t failures;    /* of tries to protect it, in a row */
    uint32_t received;   /* lines that the other end has sent since the block arrived */
    uint32_t idle_pages; /* written pages that were compared in vain, summed over the scans */
};

struct region {
    struct span span;
    struct span lines; /* the span, widened to whole lines */
    struct span core;  /* the whole blocks in it; empty unless it is tracked or paged */
    unsigned flags;
    uint8_t *twin;
    struct block *blocks; /* one for each of the core's */
};

/* The whole blocks in a span. */
struct span region_core(struct span span);

/* The twin starts as zeros. Returns null for lack of memory, or if Linux refuses to page it. */
struct region *region_create(struct span span, unsigned flags);
void region_destroy(struct region *region);

static inline uint8_t *region_twin(const struct region *region, uint64_t address)
{
    return region->twin + (address - region->lines.start);
}

/* Null outside the core. */
static inline struct block *region_block(const struct region *region, uint64_t address)
{
    uint64_t offset = address - region->core.start;
    return offset < region->core.size ? &region->blocks[offset / BLOCK_SIZE] : NULL;
}

/* Whether the span is whole blocks of the core. */
static inline bool region_has_blocks(struct span core, struct span blocks)
{
    uint64_t offset = blocks.start - core.start;
    return (offset | blocks.size) % BLOCK_SIZE == 0 && offset < core.size && blocks.size <= core.size - offset;
}

/* A bit for each byte of the line that belongs to the span. */
static inline uint64_t region_mask(struct span span, uint64_t line)
{
    uint64_t mask = UINT64_MAX;
    if (span.start > line)
        mask <<= span.start - line;
    if (span_end(&span) < line + LINE_SIZE)
        mask &= UINT64_MAX >> (line + LINE_SIZE - span_end(&span));
    return mask;
}

/* Gives blocks a new state, and a twin of zeros. They must lie in the core of a paged region. */
void region_reset_blocks(struct region *region, struct span blocks, enum block_state state);
