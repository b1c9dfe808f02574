/* The buffers of NCCL's low-latency protocols, in which each unit of data ends with a *stamp*: the number of its step.
 *
 * Such a buffer has 8 slots, and a step fills one from its start. The proxy thread sends a step once all its units have
 * the right stamp, and reads nothing else of them. So the client's copy needs the stamps but not the data, and equal
 * stamps cross the link as one run. A stamp appears there only after the worker has seen it. */
#pragma once

#include "base/spans.h"

enum { STAMPS_SLOTS = 8 };

enum stamp_kind {
    STAMPS_NONE,
    STAMPS_NARROW, /* "LL": 4 bytes in each 8 */
    STAMPS_WIDE,   /* "LL128": 8 bytes in each 128 */
};

/* As it crosses the link: the units from `first` to before `end` have this stamp. */
struct stamp_run {
    uint32_t first, end;
    uint64_t stamp;
};

struct stamps {
    struct span buffer; /* it starts at a multiple of 8 */
    enum stamp_kind kind;
    struct stamp_run known[STAMPS_SLOTS]; /* the last run of each slot, as far as it has been found */
};

/* The buffer must hold zeros. */
void stamps_init(struct stamps *stamps, struct span buffer, enum stamp_kind kind);

/* The one of these buffers that holds all of the span, or null. In a buffer with stamps it must start at a word. */
const struct stamps *stamps_find(const struct stamps *buffers, size_t count, struct span span);

/* Lists the stamps that have appeared since the last scan, and returns the number of runs. It reads only those, and two
 * more units of each slot. */
size_t stamps_scan(struct stamps *stamps, struct stamp_run runs[STAMPS_SLOTS]);

/* Stores the other end's runs, which take `size` bytes. Returns false if they are malformed. */
bool stamps_apply(const struct stamps *stamps, const struct stamp_run *runs, size_t size);
