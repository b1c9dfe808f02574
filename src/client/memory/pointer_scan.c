#include "client/memory/pointer_scan.h"

#include "client/state/range.h"

#include <sys/param.h>

enum { CHEAP_REGION = 4096, STRETCH = 256, PREFETCH = 4096, CACHE_LINE = 64 };

static void note_strong_match(struct range *range)
{
    range->certain |= range_is_host(range);
    if (range->state == RANGE_STAGED)
        range->state = RANGE_WANTED;
}

static void note_weak_match(struct range *range)
{
    if (range->state == RANGE_STAGED && (!range->copied || range->span.size <= CHEAP_REGION))
        range->state = RANGE_WANTED;
}

/* The choice of a clone is made while the library loads, before ThreadSanitizer has started. */
#ifdef __SANITIZE_THREAD__
#define VECTORISED
#else
#define VECTORISED __attribute__((target_clones("avx2", "default"), optimize("tree-vectorize")))
#endif

/* A quick test of a stretch, at every offset: whether a word's sixth byte is that of an address within the bounds, and
 * its seventh is zero. It reads 7 bytes past the stretch. */
VECTORISED static bool may_point(const uint8_t *stretch, uint8_t lowest, uint8_t spread)
{
    uint8_t least = UINT8_MAX;
    for (size_t at = 0; at < STRETCH; at++) {
        uint8_t above = stretch[at + 5] - lowest, beyond = (above > spread ? above : spread) - spread;
        uint8_t miss = beyond | stretch[at + 6];
        least = miss < least ? miss : least;
    }
    return least == 0;
}

/* Tries the offsets from `start` to `end`. A pointer just past the end of a range counts too. */
static void match_words(const uint8_t *bytes, size_t start, size_t end, struct span bounds,
                        enum match_strength strength)
{
    for (size_t at = start; at < end; at++) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        if (__builtin_expect(word - bounds.start >= bounds.size, true))
            continue;
        bool strong = strength == MATCH_STRONG || (strength == MATCH_DATA && at % sizeof word == 0);
        range_update((struct span){word - 1, 2}, strong ? note_strong_match : note_weak_match);
    }
}

static void scan_within(const uint8_t *bytes, size_t size, struct span bounds, enum match_strength strength)
{
    uint8_t lowest = bounds.start >> 40, spread = (span_end(&bounds) >> 40) - lowest;
    size_t offsets = size < sizeof(uint64_t) ? 0 : size - sizeof(uint64_t) + 1, start = 0;
    for (; offsets - start >= STRETCH; start += STRETCH) {
        /* The processor's own prefetching stops at the end of each page. */
        for (size_t ahead = start + PREFETCH; ahead < MIN(size, start + PREFETCH + STRETCH); ahead += CACHE_LINE)
            __builtin_prefetch(bytes + ahead, 0, 2);
        if (may_point(bytes + start, lowest, spread))
            match_words(bytes, start, start + STRETCH, bounds, strength);
    }
    if (start < offsets && (offsets < STRETCH || may_point(bytes + offsets - STRETCH, lowest, spread)))
        match_words(bytes, start, offsets, bounds, strength);
}

bool pointer_scan(const void *bytes, size_t size, enum match_strength strength)
{
    for (int which = 0; which < 2; which++) {
        /* In the opposite order to the writer's: a new start with an old size would miss the highest ranges. */
        uint64_t start = range_totals.staged[which].start;
        struct span bounds = {start, range_totals.staged[which].size};
        if (bounds.size)
            scan_within(bytes, size, bounds, strength);
    }
    return range_totals.wanted != 0;
}

void pointer_scan_mark(uint64_t address)
{
    range_update((struct span){address, 1}, note_strong_match);
}
