/* The address ranges that client and worker share, so that a pointer means the same at both ends. */
#pragma once

#include "base/spans.h"

#include <sys/mman.h>

enum { ADDRESS_PAGE = 4096 };

/* The zones are laid out in units of 1 TiB. Under ThreadSanitizer a program can map little more than its lowest 512
 * GiB, so the unit is smaller there. */
#ifdef __SANITIZE_THREAD__
#define ADDRESS_UNIT (1ULL << 33)
#else
#define ADDRESS_UNIT (1ULL << 40)
#endif

/* Pinned host memory. The client allocates in it; the worker maps the parts that kernels can see. */
#define ADDRESS_PINNED_ZONE ((struct span){31 * ADDRESS_UNIT, ADDRESS_UNIT})

/* Fails if any of the range is in use. */
static inline bool address_reserve(struct span span)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    return mmap((void *)span.start, span.size, PROT_NONE, flags, -1, 0) == (void *)span.start;
}

/* The pages that a range touches. */
static inline struct span address_pages(struct span span)
{
    uint64_t first = round_down(span.start, ADDRESS_PAGE);
    return (struct span){first, round_up(span_end(&span), ADDRESS_PAGE) - first};
}

/* The pages of a pinned allocation, and a spare page behind them. That page keeps a pointer just past its end from
 * being the next allocation's. It is mapped too, so that Linux merges neighbouring allocations into one mapping. */
static inline struct span address_pinned_pages(struct span span)
{
    return (struct span){span.start, round_up(span.size, ADDRESS_PAGE) + ADDRESS_PAGE};
}

/* NVIDIA's driver reserves addresses in units of this size, and needs free ones behind them to do so. */
enum { ADDRESS_SLOT_UNIT = 32 << 20 };

/* The addresses that a large pinned allocation needs to itself, for the worker to put GPU memory there. */
static inline struct span address_slot(struct span span)
{
    return (struct span){span.start, round_up(span.size, ADDRESS_SLOT_UNIT) + 2UL * ADDRESS_SLOT_UNIT};
}

static inline bool address_is_pinned(struct span span)
{
    uint64_t offset = span.start - ADDRESS_PINNED_ZONE.start;
    return offset < ADDRESS_PINNED_ZONE.size && span.size <= ADDRESS_PINNED_ZONE.size - offset;
}

/* Makes a reserved range usable, and zero. Other bytes of its first and last page are left as they are. */
bool address_open(struct span span);

/* Gives back the pages that lie wholly in the range, which stay reserved. */
void address_close(struct span span);
