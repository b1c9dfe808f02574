/* Has a replayed allocation in a graph get the address that it had, although the graphs that have gone are left out.
 *
 * NVIDIA's driver has one range of addresses for a device's graphs. It gives a graph *chunks* of it, in multiples of
 * GRAPH_UNIT, and packs that graph's allocations into them. A chunk comes from a hole that a destroyed graph has left,
 * or else from above all others. So only the chunks need steering. That is done with *fillers*: graphs of one
 * allocation, which are never launched and so take no memory. None of this is documented, so a move still compares
 * every address. */
#pragma once

#include "base/map.h"
#include "base/spans.h"
#include "worker/core/device.h"
#include "worker/core/job.h"

enum { GRAPH_UNIT = 32 << 20 };

/* They last for a whole replay, so that no gap is filled twice. */
struct graph_fillers {
    struct buffer each;
    struct map owners;           /* for each unit of a replayed graph's chunks, a number for that graph */
    uint64_t tops[DEVICE_LIMIT]; /* the end of the highest chunk so far, or 0 */
};

/* For before any replayed call, whose answer was `wanted`. If that is out of reach, the call gives another. */
void graph_fillers_prepare(struct graph_fillers *fillers, const struct job *job, uint64_t wanted);

void graph_fillers_fini(struct graph_fillers *fillers);
