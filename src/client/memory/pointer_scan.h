/* Finds the addresses of staged host memory in bytes that are on their way to the device, and marks that memory as
 * wanted. A false match only costs the time of mirroring it. */
#pragma once

#include "client/state/range.h"

enum match_strength {
    MATCH_STRONG,
    /* In a large struct, whose unused parts hold whatever the stack did. It does not mark a buffer that has been used
     * for copies, unless mirroring that costs next to nothing. */
    MATCH_WEAK,
    /* In bulk data: strong in an aligned word, and weak elsewhere, where parts of two integers often look like one. */
    MATCH_DATA,
};

static inline bool pointer_scan_is_needed(void)
{
    return range_totals.staged[0].size || range_totals.staged[1].size;
}

/* Looks at every offset. Returns whether any memory now waits to be mirrored. */
bool pointer_scan(const void *bytes, size_t size, enum match_strength strength);

/* Marks the host memory at an address that the device is known to get. */
void pointer_scan_mark(uint64_t address);
