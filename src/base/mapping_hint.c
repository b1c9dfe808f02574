#include "base/mapping_hint.h"

#include "base/buffer.h"
#include "base/compat.h"

#define LARGEST_GAP (1ULL << 40)

enum { PAGE = 4096 };

_Thread_local struct mapping_hint *mapping_hint;

void *mapping_hint_follow(struct mapping_hint *hint, size_t unit, __typeof__(mmap) *map, size_t size, int protection,
                          int flags)
{
    for (uint64_t gap = 0; hint && hint->address && gap < LARGEST_GAP; gap = 2 * gap + unit) {
        void *wanted = (void *)(hint->address + hint->size + gap);
        void *mapped = map(wanted, size, protection, flags | MAP_FIXED_NOREPLACE, -1, 0);
        if (mapped == MAP_FAILED)
            continue;
        hint->address = hint->size ? hint->address : (uint64_t)mapped;
        hint->size = (uint64_t)mapped + round_up(size, unit) - hint->address;
        return mapped;
    }
    return map(NULL, size, protection, flags, -1, 0);
}

void *mapping_hint_map(size_t size, int protection, int flags)
{
    return mapping_hint_follow(mapping_hint, PAGE, mmap, size, protection, flags);
}
