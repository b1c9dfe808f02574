#include "client/copy.h"

#include "client/bridge.h"
#include "client/callback.h"
#include "client/capture.h"
#include "client/coherence.h"
#include "client/copy_plan.h"
#include "client/progress.h"
#include "client/stats.h"
#include "client/stream.h"
#include "client/transfer.h"
#include "generated/client.h"
#include "wire/frame.h"

enum {
    KEEP_SIZE = 2 * INLINE_UPLOAD_LIMIT,
    SCAN_LIMIT = 64 << 10, /* of shared memory, which is not otherwise read here, for addresses of registered memory */
};

/* ---- Routes */

/* It goes as the call that the program made, because a graph's node remembers that. */
static CUresult copy_line(const struct plan *plan, unsigned how)
{
    const struct end *to = &plan->to, *from = &plan->from;
    CUdeviceptr target = to->box.address, source = from->box.address;
    size_t size = to->box.width;
    if (from->known && from->range.state == RANGE_SHARED && size <= SCAN_LIMIT)
        coherence_scan((const void *)source, size, SIGHTING_CLEAR);
    if (to->type == COPY_DEVICE && from->type == COPY_DEVICE)
        return remote_cuMemcpyDtoDAsync_v2(how, target, source, size, plan->stream);
    if (to->type == COPY_DEVICE && from->place != PLACE_DEVICE)
        return remote_cuMemcpyHtoDAsync_v2(how, target, (const void *)source, size, plan->stream);
    if (from->type == COPY_DEVICE && to->place != PLACE_DEVICE)
        return remote_cuMemcpyDtoHAsync_v2(how, (void *)target, source, size, plan->stream);
    return remote_cuMemcpyAsync(how, target, source, size, plan->stream);
}

static CUresult within_worker(const struct plan *plan)
{
    uint64_t key;
    unsigned how = plan_how(plan, &key);
    bool linear = end_is_line(&plan->to) && end_is_line(&plan->from);
    bool on_device = plan->to.type == COPY_DEVICE && plan->from.type == COPY_DEVICE;
    CUresult result = linear && on_device ? CUDA_SUCCESS : plan_check(plan);
    if (result)
        return result;
    if (linear)
        return copy_line(plan, plan->to.place == PLACE_PAGEABLE || plan->from.place == PLACE_PAGEABLE ? HOW_WAIT : how);
    return call_learn(key, how, remote_cuMemcpy3DAsync_v2(how, plan->copy, plan->stream));
}

/* CUDA makes copies between host buffers synchronous. */
static CUresult within_client(struct plan *plan)
{
    CUresult result = client_cuStreamSynchronize(plan->stream);
    const struct transfer *to = &plan->to.rows, *from = &plan->from.rows;
    for (size_t z = 0; !result && z < to->depth; z++)
        for (size_t y = 0; y < to->height; y++)
            memmove(to->first + z * to->slice + y * to->pitch, from->first + z * from->slice + y * from->pitch,
                    to->width);
    return result;
}

/* Whether earlier work can no longer change the source, nor hold the stream until the program has. */
static bool may_read_early(const struct end *from)
{
    bool early = session_allows(SHORTCUT_EARLY) && !callback_is_due() && !progress_is_gated() &&
                 !coherence_may_gate() && !transfer_is_inward(transfer_span(&from->rows));
    if (early)
        stats_shortcut(SHORTCUT_EARLY);
    return early;
}

static const void *pack(const struct transfer *rows)
{
    size_t size = transfer_size(rows);
    if (transfer_span(rows).size == size)
        return rows->first;
    thread_enrol();
    buffer_reset(&this_thread.packed, KEEP_SIZE);
    void *packed = buffer_extend(&this_thread.packed, size);
    if (packed)
        transfer_move(rows, 0, packed, size);
    return packed;
}

/* Pageable memory is the program's again on return, so the call lasts as long as the transfer. */
static CUresult finish_transfer(const struct plan *plan, const struct end *here, uint64_t name, CUresult result)
{
    if (!result && here->place == PLACE_PAGEABLE)
        result = client_cuStreamSynchronize(plan->stream);
    if (result || here->place == PLACE_PAGEABLE)
        transfer_cancel(name);
    return result;
}

static CUresult upload(struct plan *plan)
{
    struct end *from = &plan->from;
    uint64_t key;
    unsigned how = plan_how(plan, &key);
    size_t size = transfer_size(&from->rows);
    bool pageable = from->place == PLACE_PAGEABLE;
    /* A pageable source is read during the call. CUDA lets earlier work finish first, unless the copy is small. */
    bool early = (pageable && size <= INLINE_UPLOAD_LIMIT) || may_read_early(from);
    if (size <= INLINE_UPLOAD_LIMIT && (early || !transfer_is_inward(transfer_span(&from->rows)))) {
        const void *bytes = pack(&from->rows);
        if (!bytes)
            return CUDA_ERROR_OUT_OF_MEMORY;
        coherence_scan(bytes, size, SIGHTING_CLEAR);
        if (early)
            return call_learn(key, how, remote_ydUploadInline(how, &plan->to.box, bytes, plan->stream));
    }
    uint64_t name = transfer_begin(&from->rows, plan_remote(plan));
    if (!name)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = remote_ydUpload(how, &plan->to.box, name, early, plan->stream);
    return finish_transfer(plan, from, name, call_learn(key, how, result));
}

static CUresult download(struct plan *plan)
{
    struct end *to = &plan->to;
    uint64_t key;
    unsigned how = plan_how(plan, &key) | (to->place == PLACE_PAGEABLE ? HOW_HOLD : 0);
    to->rows.inward = true;
    uint64_t name =
        transfer_begin(&to->rows, transfer_size(&to->rows) > INLINE_DOWNLOAD_LIMIT ? plan_remote(plan) : NULL);
    if (!name)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = remote_ydDownload(how, &plan->from.box, name, plan->stream);
    return finish_transfer(plan, to, name, call_learn(key, how, result));
}

static CUresult share(const struct end *end)
{
    if (end->place == PLACE_PAGEABLE)
        return coherence_borrow(transfer_span(&end->rows));
    return end_is_host(end) ? coherence_expose(end->box.address) : CUDA_SUCCESS;
}

static CUresult share_both(const struct plan *plan)
{
    CUresult result = share(&plan->to);
    return result ? result : share(&plan->from);
}

CUresult copy_on_one_server(struct plan *plan)
{
    if (!end_is_here(&plan->to) && !end_is_here(&plan->from))
        return within_worker(plan);
    return end_is_here(&plan->from) ? upload(plan) : download(plan);
}

/* ---- Copies */

static bool is_empty(const CUDA_MEMCPY3D *copy)
{
    return !copy->WidthInBytes || !copy->Height || !copy->Depth;
}

CUresult copy_share(const CUDA_MEMCPY3D *copy, uint64_t *key)
{
    struct plan plan = {.copy = copy};
    CUresult result = is_empty(copy) ? CUDA_ERROR_INVALID_VALUE : plan_locate(&plan);
    if (result)
        return result;
    *key = plan_key(&plan);
    result = plan_check(&plan);
    return result ? result : share_both(&plan);
}

CUresult copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream, enum copy_when when)
{
    stream = stream_resolve(stream, CU_STREAM_LEGACY);
    const struct stream *known = stream_find(stream);
    if (this_thread.in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    bool has_context = known && stream && (!this_thread.current || context_current());
    CUresult result = has_context ? known->context->fault : context_check();
    if (result || !copy)
        return result ? result : CUDA_ERROR_INVALID_VALUE;
    if (is_empty(copy))
        return capture_count ? remote_cuMemcpyAsync(HOW_WAIT, 0, 0, 0, stream) : CUDA_SUCCESS;
    struct plan plan = {.copy = copy, .stream = stream};
    if ((result = plan_locate(&plan)))
        return result;
    bool here = end_is_here(&plan.to) || end_is_here(&plan.from);
    bool hosted = here || plan.to.place == PLACE_MIRRORED || plan.from.place == PLACE_MIRRORED;
    bool captured = known && known->capture;
    bool waits = (when == COPY_NOW && hosted) ||
                 (when == COPY_SNAPSHOT && plan.from.place != PLACE_DEVICE && plan.from.place != PLACE_PAGEABLE);
    plan.hold = waits ? HOW_HOLD : 0;

    if (!captured && end_is_host(&plan.to) && end_is_host(&plan.from))
        return within_client(&plan);
    if (known && copy_is_afar(&plan))
        result = captured ? bridge_refuse("a graph cannot copy memory that is") : copy_from_afar(&plan, known, when);
    else if (!captured)
        result = copy_on_one_server(&plan);
    else if (!(result = share_both(&plan)))
        result = within_worker(&plan);
    return !result && waits ? client_cuStreamSynchronize(stream) : result;
}
