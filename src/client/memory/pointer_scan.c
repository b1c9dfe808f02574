#include "client/memory/pointer_scan.h"

#include "client/state/range.h"

#include <sys/param.h>

enum { CHEAP_REGION = 4096, STRETCH = 1024, PREFETCH = 4096, CACHE_LINE = 64 };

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

/* A quick test of a stretch: whether the upper half of any word is that of an address within the bounds. */
VECTORISED static bool may_point(const uint8_t *stretch, uint32_t first, uint32_t count)
{
    uint32_t found = 0;
    for (size_t at = 0; at < STRETCH; at += sizeof found) {
        uint32_t half;
        memcpy(&half, stretch + at, sizeof half);
        found |= half - first < count;
    }
    return found;
}

static void scan_within(const uint8_t *bytes, size_t size, struct span bounds, enum match_strength strength)
{
    uint32_t first = bounds.start >> 32, count = (span_end(&bounds) >> 32) - first + 1;
    for (size_t start = 0; start < size; start += STRETCH) {
        /* The processor's own prefetching stops at the end of each page. */
        for (size_t ahead = start + PREFETCH; ahead < MIN(size, start + PREFETCH + STRETCH); ahead += CACHE_LINE)
            __builtin_prefetch(bytes + ahead, 0, 2);
        if (size - start >= STRETCH && !may_point(bytes + start, first, count))
            continue;
        uint64_t word;
        for (size_t at = start; at + sizeof word <= MIN(size, start + STRETCH); at += sizeof word) {
            memcpy(&word, bytes + at, sizeof word);
            /* A pointer just past the end counts too. */
            if (__builtin_expect(word - bounds.start < bounds.size, false))
                range_update((struct span){word - 1, 2},
                             strength == MATCH_STRONG ? note_strong_match : note_weak_match);
        }
    }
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
