/* One end of mirrored memory. Client and worker have the regions at the same addresses, and each finds its own side's
 * writes by comparing a region with its twin. Only bytes that differ are sent, so both sides may write neighbouring
 * bytes at once.
 *
 * An *update* is a set of changes that the other end makes visible at one instant. It is consistent if it holds all
 * that was written before any of its changes: then data never arrives after the flag that announces it. A scan gives
 * that if nothing writes meanwhile, or if a further scan finds nothing.
 *
 * The caller locks. */
#pragma once

#include "mirror/region.h"

enum { REWRITTEN_LINES = BLOCK_SIZE / LINE_SIZE / 4 };

enum mirror_scope {
    MIRROR_SMALL, /* only the small regions, where flags usually live */
    MIRROR_OWNED, /* all but the borrowed */
    MIRROR_ALL,
};

struct mirror {
    struct spans regions;
    struct lines found; /* changes that the twins have, and that are yet to be sent */
    /* Called during a scan when `found` is long, to send and clear it. */
    void (*send_part)(struct mirror *mirror);
    /* While other threads are stopped, a scan must not send, nor take any lock. */
    bool others_stopped;
    size_t foreign_count, large_count; /* of regions */
    bool rewritten;                    /* a paged block has received at least REWRITTEN_LINES; the caller clears it */
    uint8_t *copy;                     /* of a part of a foreign region */
};

/* Returns null if it overlaps a region, or cannot be created. */
struct region *mirror_add(struct mirror *mirror, struct span span, unsigned flags);

static inline struct region *mirror_find(const struct mirror *mirror, uint64_t address)
{
    return spans_find(&mirror->regions, address, 1);
}

/* Does nothing if no region holds the address. */
void mirror_remove(struct mirror *mirror, uint64_t address);

/* Appends what has changed to `found`, and returns whether anything had. */
bool mirror_scan(struct mirror *mirror, enum mirror_scope scope);
bool mirror_scan_region(struct mirror *mirror, struct region *region);

/* The same for a part of a region whose bytes are now at `bytes`. */
bool mirror_scan_copy(struct mirror *mirror, struct region *region, struct span part, const uint8_t *bytes);

/* Stores the other end's lines, a word at a time and in order, and takes no lock. Bytes outside the regions, and those
 * of blocks that are not present, are ignored. Returns 0, or the address of a word that this side has changed too. */
uint64_t mirror_apply(struct mirror *mirror, const struct line *lines, size_t count);

/* Stores a line in the twin alone. */
void mirror_apply_to_twin(struct region *region, const struct line *line);
