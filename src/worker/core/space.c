#include "worker/core/space.h"

#include "link/link.h"

#include <stdlib.h>

#define LOWEST_POOL (ADDRESS_UNIT / 128)

static struct spans reserved;
static unsigned server_index;

unsigned space_server_index(void)
{
    return server_index;
}

/* The later windows are smaller, so that the last ends below where Linux loads programs. */
struct span space_window(void)
{
    return server_index ? (struct span){(34 + 2 * server_index) * ADDRESS_UNIT, 2 * ADDRESS_UNIT}
                        : (struct span){32 * ADDRESS_UNIT, 4 * ADDRESS_UNIT};
}

struct span space_pool_zone(void)
{
    return server_index ? (struct span){server_index * ADDRESS_UNIT, ADDRESS_UNIT}
                        : (struct span){LOWEST_POOL, ADDRESS_UNIT - LOWEST_POOL};
}

struct span space_mapping_zone(void)
{
    return (struct span){space_window().start + ADDRESS_UNIT + ADDRESS_UNIT / 8, ADDRESS_UNIT / 2};
}

uint64_t space_primary_context(unsigned device)
{
    enum { ROOM = 1 << 30 };
    return space_mapping_zone().start - (uint64_t)(device + 1) * ROOM;
}

uint64_t space_heaps(void)
{
    const struct span zone = space_mapping_zone();
    return span_end(&zone);
}

static bool note_reserved(struct span span)
{
    struct span *copy = malloc(sizeof *copy);
    if (copy)
        *copy = span;
    if (copy && spans_add(&reserved, copy))
        return true;
    free(copy);
    return false;
}

/* Linux maps from the top down, so once nothing is free above the window, all that follows lands in it. */
bool space_confine(void)
{
    const char *given = getenv("YONDER_WORKER_PLACE");
    server_index = given ? strtoul(given, NULL, 10) % LINK_MAX_SERVERS : 0;
    const struct span window = space_window();

    for (size_t size = 1ULL << 46; size >= ADDRESS_PAGE;) {
        void *filler = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (filler != MAP_FAILED && (uint64_t)filler >= span_end(&window)) {
            if (!note_reserved((struct span){(uint64_t)filler, size}))
                return false;
            continue;
        }
        if (filler != MAP_FAILED)
            munmap(filler, size);
        size /= 2;
    }
    void *probe = mmap(NULL, ADDRESS_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return (uint64_t)probe - window.start < window.size;
}

/* Reserves what is free of the span, except gaps that are too small to hold a pool. */
static void fill(struct span span)
{
    enum { SMALL_GAP = 1 << 30 };
    if (address_reserve(span) || span.size <= SMALL_GAP)
        return;
    size_t half = round_down(span.size / 2, ADDRESS_PAGE);
    fill((struct span){span.start, half});
    fill((struct span){span.start + half, span.size - half});
}

static bool reserve_gaps(struct span span)
{
    for (struct span gap; (gap = spans_gap(&reserved, span)).size;)
        if (!address_reserve(gap) || !note_reserved(gap))
            return false;
    return true;
}

bool space_reserve_zones(void)
{
    /* NVIDIA's driver places stream-ordered pools in the lowest free addresses, wherever the window is. */

    if (server_index)
        fill((struct span){LOWEST_POOL, space_pool_zone().start - LOWEST_POOL});
    return reserve_gaps(ADDRESS_PINNED_ZONE);
}

bool space_claim(struct span span)
{
    if (!span.size || span_end(&span) < span.start)
        return false;
    return reserve_gaps(address_pages(span)) && address_open(span);
}
