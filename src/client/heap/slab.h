/* A slab divides a chunk into equal units, and gives out runs of them, the lowest first. */
#pragma once

#include <stdint.h>

enum { SLAB_UNITS = 4096 };

struct slab {
    unsigned longest; /* no free run is longer */
    uint64_t used[SLAB_UNITS / 64];
};

/* Returns null for lack of memory. The caller frees it. */
struct slab *slab_create(void);

/* Returns the first unit of a free run, or -1. */
int slab_find(struct slab *slab, unsigned count);

void slab_take(struct slab *slab, unsigned first, unsigned count);
void slab_give(struct slab *slab, unsigned first, unsigned count);
