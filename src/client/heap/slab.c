#include "client/heap/slab.h"

#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>

struct slab *slab_create(void)
{
    struct slab *slab = calloc(1, sizeof *slab);
    if (slab)
        slab->longest = SLAB_UNITS;
    return slab;
}

/* The first unit from `at` on that is used, or that is free. SLAB_UNITS if there is none. */
static unsigned next(const struct slab *slab, unsigned at, bool used)
{
    for (; at < SLAB_UNITS; at = (at | 63) + 1) {
        uint64_t bits = (used ? slab->used[at / 64] : ~slab->used[at / 64]) >> at % 64;
        if (bits)
            return at + __builtin_ctzll(bits);
    }
    return SLAB_UNITS;
}

int slab_find(struct slab *slab, unsigned count)
{
    if (count > slab->longest)
        return -1;
    unsigned longest = 0;
    for (unsigned first, end = 0; (first = next(slab, end, false)) < SLAB_UNITS;) {
        end = next(slab, first, true);
        if (end - first >= count)
            return (int)first;
        longest = MAX(longest, end - first);
    }
    slab->longest = longest;
    return -1;
}

static void flip(struct slab *slab, unsigned first, unsigned count)
{
    for (unsigned step; count; first += step, count -= step) {
        step = MIN(count, 64 - first % 64);
        slab->used[first / 64] ^= UINT64_MAX >> (64 - step) << first % 64;
    }
}

void slab_take(struct slab *slab, unsigned first, unsigned count)
{
    flip(slab, first, count);
}

void slab_give(struct slab *slab, unsigned first, unsigned count)
{
    flip(slab, first, count);
    slab->longest = SLAB_UNITS;
}
