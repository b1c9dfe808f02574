#include "mirror/lines.h"

#include "base/map.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FIRST_CAPACITY = 1024, KEPT_CAPACITY = 64 << 10 };

static bool grow(struct lines *lines, size_t capacity)
{
    size_t before = lines->capacity * sizeof(struct line), after = capacity * sizeof(struct line);
    long items = before ? syscall(SYS_mremap, lines->items, before, after, MREMAP_MAYMOVE)
                        : syscall(SYS_mmap, NULL, after, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (items == -1)
        return false;
    lines->items = (struct line *)items;
    lines->capacity = capacity;
    return true;
}

struct line *lines_extend(struct lines *lines, size_t count)
{
    if (count > lines->capacity - lines->count || !lines->items)
        lines->failed |= !grow(lines, MAX(2 * (lines->count + count), FIRST_CAPACITY));
    if (lines->failed)
        return NULL;
    lines->count += count;
    return lines->items + lines->count - count;
}

void lines_append(struct lines *lines, const struct line *items, size_t count)
{
    struct line *room = count ? lines_extend(lines, count) : NULL;
    if (room)
        memcpy(room, items, count * sizeof *items);
}

void lines_fini(struct lines *lines)
{
    if (lines->items)
        munmap(lines->items, lines->capacity * sizeof(struct line));
    *lines = (struct lines){.failed = lines->failed};
}

void lines_clear(struct lines *lines)
{
    if (lines->capacity > KEPT_CAPACITY)
        lines_fini(lines);
    lines->count = 0;
}

bool lines_are_one_word(const struct lines *lines)
{
    if (lines->count != 1)
        return lines->count == 0;
    uint64_t changed = lines->items[0].changed;
    return !changed || changed >> (__builtin_ctzll(changed) & ~7) <= UINT8_MAX;
}

size_t lines_put_flags_last(struct lines *lines)
{
    struct lines last = {0};
    struct map moved = {0}; /* a later change to a line that was moved must stay behind it */
    size_t kept = 0;
    uint64_t previous = 0;
    for (size_t i = 0; i < lines->count; i++) {
        struct line line = lines->items[i];
        uint64_t address = line_address(&line), next = i + 1 < lines->count ? lines->items[i + 1].address : 0;
        bool within_run = previous + LINE_SIZE == address && address + LINE_SIZE == next;
        if (within_run && __builtin_popcountll(line.changed) > (int)sizeof(uint64_t) && !map_get(&moved, address)) {
            lines->items[kept++] = line;
        } else {
            lines_append(&last, &line, 1);
            last.failed |= !map_put(&moved, address, 1);
        }
        previous = address;
    }
    lines->count = kept;
    lines_append(lines, last.items, last.count);
    lines->failed |= last.failed;
    lines_fini(&last);
    map_fini(&moved);
    return kept;
}
