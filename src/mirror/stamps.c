#include "mirror/stamps.h"

/* The stamps are read while the other side of this machine writes them. */
#define UNCHECKED __attribute__((no_sanitize("thread")))

static size_t unit_size(const struct stamps *stamps)
{
    return stamps->kind == STAMPS_WIDE ? 128 : 8;
}

static uint32_t slot_units(const struct stamps *stamps)
{
    return stamps->kind == STAMPS_NONE ? 0 : stamps->buffer.size / STAMPS_SLOTS / unit_size(stamps);
}

static uint64_t unit_end(const struct stamps *stamps, uint32_t unit)
{
    return stamps->buffer.start + (unit + 1UL) * unit_size(stamps);
}

UNCHECKED static uint64_t load(const struct stamps *stamps, uint32_t unit)
{
    return stamps->kind == STAMPS_WIDE ? __atomic_load_n((uint64_t *)unit_end(stamps, unit) - 1, __ATOMIC_ACQUIRE)
                                       : __atomic_load_n((uint32_t *)unit_end(stamps, unit) - 1, __ATOMIC_ACQUIRE);
}

UNCHECKED static void store(const struct stamps *stamps, uint32_t unit, uint64_t stamp)
{
    if (stamps->kind == STAMPS_WIDE)
        __atomic_store_n((uint64_t *)unit_end(stamps, unit) - 1, stamp, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint32_t *)unit_end(stamps, unit) - 1, stamp, __ATOMIC_RELEASE);
}

void stamps_init(struct stamps *stamps, struct span buffer, enum stamp_kind kind)
{
    *stamps = (struct stamps){.buffer = buffer, .kind = kind};
    for (uint32_t slot = 0, units = slot_units(stamps); slot < STAMPS_SLOTS; slot++)
        stamps->known[slot] = (struct stamp_run){slot * units, (slot + 1) * units, 0};
}

const struct stamps *stamps_find(const struct stamps *buffers, size_t count, struct span span)
{
    for (const struct stamps *each = buffers; each < buffers + count; each++)
        if (span.size <= each->buffer.size && span.start - each->buffer.start <= each->buffer.size - span.size &&
            (each->kind == STAMPS_NONE || span.start % sizeof(uint64_t) == 0))
            return each;
    return NULL;
}

size_t stamps_scan(struct stamps *stamps, struct stamp_run runs[STAMPS_SLOTS])
{
    size_t count = 0;
    uint32_t units = slot_units(stamps);
    for (struct stamp_run *known = stamps->known; units && known < stamps->known + STAMPS_SLOTS; known++) {
        uint64_t stamp = load(stamps, known->first);
        if (stamp != known->stamp)
            *known = (struct stamp_run){known->first, known->first, stamp};
        uint32_t before = known->end;
        while (known->end < known->first + units && load(stamps, known->end) == stamp)
            known->end++;
        if (known->end != before)
            runs[count++] = (struct stamp_run){before, known->end, stamp};
    }
    return count;
}

bool stamps_apply(const struct stamps *stamps, const struct stamp_run *runs, size_t size)
{
    if (size % sizeof *runs)
        return false;
    for (const struct stamp_run *run = runs; run < runs + size / sizeof *runs; run++) {
        if (run->end > STAMPS_SLOTS * slot_units(stamps))
            return false;
        for (uint32_t unit = run->first; unit < run->end; unit++)
            store(stamps, unit, run->stamp);
    }
    return true;
}
