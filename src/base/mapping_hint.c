#include "base/mapping_hint.h"

#include "base/buffer.h"
#include "base/compat.h"

#include <sys/mman.h>

enum { PAGE = 4096, MOST_DOUBLINGS = 28 };

_Thread_local struct mapping_hint *mapping_hint;

void *mapping_hint_map(size_t size, int protection, int flags)
{
    struct mapping_hint *hint = mapping_hint;
    for (unsigned tries = 0; hint && hint->address && tries < MOST_DOUBLINGS; tries++) {
        uint64_t wanted = hint->address + hint->size + (PAGE * (1ULL << tries) - PAGE);
        void *mapped = mmap((void *)wanted, size, protection, flags | MAP_FIXED_NOREPLACE, -1, 0);
        if (mapped == MAP_FAILED)
            continue;
        hint->address = hint->size ? hint->address : (uint64_t)mapped;
        hint->size = (uint64_t)mapped + round_up(size, PAGE) - hint->address;
        return mapped;
    }
    return mmap(NULL, size, protection, flags, -1, 0);
}
