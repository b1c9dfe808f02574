#include "client/memory/pinned_zone.h"

#include "base/pages.h"
#include "mirror/userfault.h"
#include "wire/address.h"

#include <pthread.h>
#include <stdlib.h>

enum { PADDED_FROM = 256 << 10, SLOT_FROM = 4 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct spans extents;
static uint64_t taken_bytes, next;

/* The size of the addresses that it has to itself. */
static size_t extent_size(size_t size, enum pinned_layout layout)
{
    const struct span span = {0, size};
    size_t pages = address_pinned_pages(span).size;
    return layout == PINNED_SLOT     ? address_slot(span).size
           : layout == PINNED_PADDED ? round_up(pages, BLOCK_SIZE)
                                     : pages;
}

/* Addresses are used in turn, so that a stale pointer seldom matches. */
static uint64_t find_room_locked(size_t size, size_t unit)
{
    const struct span zone = ADDRESS_PINNED_ZONE;
    /* Neither half of these addresses looks like a common number, so data is seldom taken for one. */
    next = next ? next : zone.start + 0x1b9c401000 % zone.size;
    for (int laps = 0; laps < 2;) {
        uint64_t start = round_up(next, unit);
        const struct span *other = spans_find(&extents, start, size);
        if (start + size > span_end(&zone)) {
            laps++;
            next = zone.start + ADDRESS_PAGE;
        } else if (other) {
            next = span_end(other);
        } else {
            next = start + size;
            return start;
        }
    }
    return 0;
}

uint64_t pinned_zone_take(size_t size, enum pinned_layout *layout)
{
    static const size_t units[] = {ADDRESS_PAGE, BLOCK_SIZE, ADDRESS_SLOT_UNIT};
    struct span *extent = malloc(sizeof *extent);
    if (!extent)
        return 0;
    pthread_mutex_lock(&lock);
    /* Slots and padding spend addresses freely, so they stop when half of the zone is taken. */
    bool roomy = taken_bytes < ADDRESS_PINNED_ZONE.size / 2;
    *layout = !roomy || size < PADDED_FROM ? PINNED_PACKED : size < SLOT_FROM ? PINNED_PADDED : PINNED_SLOT;
    extent->size = extent_size(size, *layout);
    uint64_t start = extent->start = find_room_locked(extent->size, units[*layout]);
    if (start && spans_add(&extents, extent)) {
        taken_bytes += extent->size;
    } else {
        free(extent);
        start = 0;
    }
    pthread_mutex_unlock(&lock);
    return start;
}

bool pinned_zone_map(struct span span, enum pinned_layout layout)
{
    struct span pages = address_pinned_pages(span);
    if (!address_open(
            (struct span){span.start, layout == PINNED_PACKED ? pages.size : round_up(span.size, BLOCK_SIZE)}))
        return false;
    /* Like pinned memory, it costs no faults later. Both are only advice. */
    if (span.size >= BLOCK_SIZE)
        madvise((void *)span.start, round_down(span.size, BLOCK_SIZE), MADV_HUGEPAGE);
    madvise((void *)span.start, round_up(span.size, ADDRESS_PAGE), MADV_POPULATE_WRITE);
    return true;
}

void pinned_zone_release(uint64_t address)
{
    pthread_mutex_lock(&lock);
    struct span *extent = spans_find(&extents, address, 1);
    if (extent) {
        /* Pages that were once shared with the worker belong to a file, which would keep them. */
        madvise((void *)address, span_end(extent) - address, MADV_REMOVE);
        address_close(*extent);
        taken_bytes -= extent->size;
        spans_remove(&extents, extent);
    }
    pthread_mutex_unlock(&lock);
    free(extent);
}
