/* Gives pinned allocations their addresses, in ADDRESS_PINNED_ZONE, and maps them. */
#pragma once

#include "base/spans.h"

enum pinned_layout {
    PINNED_PACKED, /* small: its pages, and a spare one */
    PINNED_PADDED, /* it has whole blocks to itself, so that its writes can be tracked */
    PINNED_SLOT,   /* large: it also has the addresses of address_slot, so that the worker can put it on the GPU */
};

/* Returns 0 if the zone is full. */
uint64_t pinned_zone_take(size_t size, enum pinned_layout *layout);

/* Maps zeros there that are this process's own. */
bool pinned_zone_map(struct span span, enum pinned_layout layout);

/* Frees its memory and its addresses. */
void pinned_zone_release(uint64_t address);
