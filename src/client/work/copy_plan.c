#include "client/work/copy_plan.h"

#include "base/map.h"
#include "client/memory/transfer.h"
#include "client/rpc/route.h"
#include "client/state/context.h"
#include "client/state/graph.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/state/thread.h"
#include "generated/remote.h"

struct remote *plan_remote(const struct plan *plan)
{
    const struct stream *stream = stream_find(plan->stream);
    return stream ? context_remote(stream->context) : route_current();
}

static bool fold_offsets(struct end *end)
{
    yd_box *box = &end->box;
    box->pitch = box->pitch ? box->pitch : box->x + box->width;
    box->rows = box->rows ? box->rows : box->y + box->height;
    if (box->pitch < box->x + box->width || (box->depth > 1 && box->rows < box->y + box->height))
        return false;
    /* No address reaches 2^57, and in floating point the sum cannot wrap. */
    double last = ((double)(box->z + box->depth - 1) * (double)box->rows + (double)(box->y + box->height - 1));
    if (!box->address ||
        last * (double)box->pitch + (double)box->x + (double)box->width + (double)box->address > 0x1p57)
        return false;
    box->address += (box->z * box->rows + box->y) * box->pitch + box->x;
    box->x = box->y = box->z = 0;
    end->rows = (struct transfer){
        .first = (uint8_t *)box->address,
        .width = box->width,
        .height = box->height,
        .depth = box->depth,
        .pitch = box->pitch,
        .slice = box->pitch * box->rows,
    };
    return true;
}

static void note_copied(struct range *range)
{
    range->copied = true;
}

static CUresult locate(struct end *end)
{
    if (end->type == CU_MEMORYTYPE_ARRAY)
        return end->box.array ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    end->box.array = NULL;
    if (end->type < CU_MEMORYTYPE_HOST || end->type > CU_MEMORYTYPE_UNIFIED || !fold_offsets(end))
        return CUDA_ERROR_INVALID_VALUE;
    struct span span = transfer_span(&end->rows);
    enum range_fit fit = range_fit(span, &end->range);
    end->known = fit == FIT_INSIDE;
    if (fit == FIT_OVERRUN)
        return CUDA_ERROR_INVALID_VALUE;
    if (!end->known && end->range.allocation && end->range.state == RANGE_MIRRORED)
        end->residence = IN_MIRRORED; /* the CPU has access, though the device may not */
    else if (!end->known)
        end->residence = end->type == COPY_DEVICE || session_owner(span.start) ? IN_DEVICE : IN_PAGEABLE;
    else if (end->range.state != RANGE_DEVICE_ONLY)
        end->residence = end->range.state == RANGE_STAGED ? IN_STAGED : IN_MIRRORED;
    if (end->residence == IN_STAGED && !end->range.copied)
        range_update(span, note_copied);
    return CUDA_SUCCESS;
}

CUresult plan_locate(struct plan *plan)
{
    const CUDA_MEMCPY3D *c = plan->copy;
    CUdeviceptr to = c->dstMemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)c->dstHost : c->dstDevice;
    CUdeviceptr from = c->srcMemoryType == CU_MEMORYTYPE_HOST ? (CUdeviceptr)c->srcHost : c->srcDevice;
    plan->to.type = c->dstMemoryType;
    plan->to.box = (yd_box){c->dstArray, to,           c->dstXInBytes,  c->dstY,   c->dstZ, c->dstLOD,
                            c->dstPitch, c->dstHeight, c->WidthInBytes, c->Height, c->Depth};
    plan->from.type = c->srcMemoryType;
    plan->from.box = (yd_box){c->srcArray, from,         c->srcXInBytes,  c->srcY,   c->srcZ, c->srcLOD,
                              c->srcPitch, c->srcHeight, c->WidthInBytes, c->Height, c->Depth};
    CUresult result = locate(&plan->to);
    return result ? result : locate(&plan->from);
}

/* Within known memory, the driver looks at an address for its alignment only. */
static uint64_t end_key(uint64_t key, const struct end *end)
{
    yd_box box = end->box;
    box.address = end->known ? box.address % 512 : box.address;
    const uint64_t parts[] = {end->type, end->residence, end->range.kind, end->range.device,
                              (uint64_t)this_thread.current};
    return hash_bytes(hash_bytes(key, &box, sizeof box), parts, sizeof parts);
}

uint64_t plan_key(const struct plan *plan)
{
    return end_key(end_key(0, &plan->to), &plan->from);
}

static bool is_sure(const struct end *end)
{
    return end->known || end->box.array || end_is_in_client(end);
}

struct call_options plan_options(const struct plan *plan, uint64_t *key)
{
    *key = 0;
    if (!is_sure(&plan->to) || !is_sure(&plan->from))
        return OPTIONS(.mode = MODE_WAIT);
    if (end_is_line(&plan->to) && end_is_line(&plan->from))
        return OPTIONS(.mode = MODE_POST, .wait_follows = plan->wait_follows);
    *key = plan_key(plan);
    return OPTIONS(.mode = call_mode_for(*key), .wait_follows = plan->wait_follows);
}

/* The worker's driver would take an address that it does not know for pageable memory, and copy the worker's own. */
static bool exists(const struct end *end)
{
    CUdeviceptr base;
    return is_sure(end) || graph_allocates(end->box.address) ||
           !remote_cuMemGetAddressRange_v2(&base, NULL, end->box.address);
}

CUresult plan_check(const struct plan *plan)
{
    return exists(&plan->to) && exists(&plan->from) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
