#include "worker/addresses/graph_fillers.h"

#include "worker/core/context.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MOST_TRIES = 4, MOST_HOLES = 1 << 16 };

struct filler {
    struct span chunk;
    CUgraph graph;
};

static size_t filler_count(const struct graph_fillers *fillers)
{
    return fillers->each.size / sizeof(struct filler);
}

/* Returns the new filler's address, or 0. */
static uint64_t add_filler(struct graph_fillers *fillers, CUdevice device, size_t size)
{
    CUDA_MEM_ALLOC_NODE_PARAMS params = {.bytesize = size};
    params.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    params.poolProps.location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    CUgraph graph;
    if (driver.cuGraphCreate(&graph, 0))
        return 0;
    struct filler *filler = driver.cuGraphAddMemAllocNode(&(CUgraphNode){NULL}, graph, NULL, 0, &params)
                                ? NULL
                                : buffer_extend(&fillers->each, sizeof *filler);
    if (!filler) {
        driver.cuGraphDestroy(graph);
        return 0;
    }
    *filler = (struct filler){{params.dptr, size}, graph};
    fillers->tops[device] = MAX(fillers->tops[device], span_end(&filler->chunk));
    return params.dptr;
}

/* Destroys the fillers that overlap the span. Returns it, widened by their chunks. */
static struct span clear(struct graph_fillers *fillers, struct span span)
{
    struct filler *each = (struct filler *)fillers->each.bytes;
    uint64_t start = span.start, end = span_end(&span);
    for (size_t i = filler_count(fillers); i-- > 0;) {
        if (!span_overlaps(each[i].chunk, span))
            continue;
        start = MIN(start, each[i].chunk.start);
        end = MAX(end, span_end(&each[i].chunk));
        driver.cuGraphDestroy(each[i].graph);
        each[i] = each[filler_count(fillers) - 1];
        fillers->each.size -= sizeof *each;
    }
    return (struct span){start, end - start};
}

/* Adds fillers of the span's size, which plug the holes that the driver prefers, until one is the span itself. */
static bool take(struct graph_fillers *fillers, CUdevice device, struct span span)
{
    for (int i = 0; i < MOST_HOLES; i++) {
        uint64_t top = fillers->tops[device], address = add_filler(fillers, device, span.size);
        if (!address || address >= top || span_overlaps((struct span){address, span.size}, span))
            return address == span.start;
    }
    return false;
}

/* Where the range will begin. The driver puts it at the lowest free address, as it does a large reservation. */
static uint64_t expect_range(void)
{
    const size_t size = 4ULL << 30;
    CUdeviceptr address;
    if (driver.cuMemAddressReserve(&address, size, GRAPH_UNIT, 0, 0))
        return UINT64_MAX;
    driver.cuMemAddressFree(address, size);
    return address;
}

/* Leaves a hole that is just the chunk. The driver splits holes but does not always join them, so what lies on either
 * side is taken in one piece. */
static void make_hole(struct graph_fillers *fillers, CUdevice device, struct span chunk)
{
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        const struct span cleared = clear(fillers, chunk);
        uint64_t top = fillers->tops[device], from = MIN(top ? top : expect_range(), cleared.start);
        if (from < chunk.start && !take(fillers, device, (struct span){from, chunk.start - from}))
            continue;
        if (!take(fillers, device, chunk))
            continue;
        if (span_end(&chunk) < span_end(&cleared))
            take(fillers, device, (struct span){span_end(&chunk), span_end(&cleared) - span_end(&chunk)});
        clear(fillers, chunk);
        return;
    }
}

/* An allocation that does not fit in its graph's chunks gets a new one of its whole size, even if it begins in the
 * chunk before. */
static void place(struct graph_fillers *fillers, CUdevice device, uint64_t owner, struct span wanted)
{
    struct span chunk = {round_down(wanted.start, GRAPH_UNIT), round_up(wanted.size, GRAPH_UNIT)};
    while (chunk.start < span_end(&wanted) && map_get(&fillers->owners, chunk.start) == owner)
        chunk.start += GRAPH_UNIT;
    if ((unsigned)device >= DEVICE_LIMIT || chunk.start >= span_end(&wanted))
        return;
    make_hole(fillers, device, chunk);
    for (uint64_t unit = chunk.start; unit < span_end(&chunk); unit += GRAPH_UNIT)
        map_put(&fillers->owners, unit, owner);
}

/* A graph that is being captured has no handle yet, so its number is made from the capture's id. */
void graph_fillers_prepare(struct graph_fillers *fillers, const struct job *job, uint64_t wanted)
{
    enum { NODE_PARAMS = 5, SIZE = 1 };
    enum opcode opcode = job->frame.type;
    bool is_ordered = job->stream && (opcode == OP_cuMemAllocAsync || opcode == OP_cuMemAllocFromPoolAsync);
    if (job->refusal || !wanted || driver_hint_mapping || (!is_ordered && opcode != OP_ydAddNode))
        return;
    context_enter(job->origin.context);
    const CUgraphNodeParams *node = is_ordered ? NULL : (const void *)job->request.arguments[NODE_PARAMS];
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    if (is_ordered)
        driver.cuStreamGetCaptureInfo_v3((CUstream)job->stream->raw, &status, &id, NULL, NULL, NULL, NULL);
    if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
        place(fillers, context_device(job_context(job)), 2 * id + 1,
              (struct span){wanted, job->request.arguments[SIZE]});
    else if (node && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && job->origin.subject)
        place(fillers, node->alloc.poolProps.location.id, 2 * job->origin.subject->serial,
              (struct span){wanted, node->alloc.bytesize});
}

void graph_fillers_fini(struct graph_fillers *fillers)
{
    clear(fillers, (struct span){0, UINT64_MAX});
    free(fillers->each.bytes);
    map_fini(&fillers->owners);
}
