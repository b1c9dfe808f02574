#include "client/work/copy.h"

#include "client/memory/bulk.h"
#include "client/memory/coherence.h"
#include "client/memory/early.h"
#include "client/memory/pointer_scan.h"
#include "client/memory/transfer.h"
#include "client/state/progress.h"
#include "client/state/stats.h"
#include "client/state/thread.h"
#include "client/support/shortcut.h"
#include "client/work/callback.h"
#include "client/work/copy_plan.h"
#include "client/work/settle.h"
#include "client/work/wait.h"
#include "generated/submit.h"
#include "wire/frame.h"

enum {
    KEEP_SIZE = 2 * INLINE_UPLOAD_LIMIT,
    SCAN_LIMIT = 64 << 10, /* of shared memory, which is not otherwise read here, for addresses of registered memory */
};

/* It goes as the call that the program made, because a graph's node remembers that. */
static CUresult copy_line(const struct plan *plan, struct call_options options)
{
    const struct end *to = &plan->to, *from = &plan->from;
    CUdeviceptr target = to->box.address, source = from->box.address;
    size_t size = to->box.width;
    if (from->known && from->range.state == RANGE_SHARED && size <= SCAN_LIMIT)
        pointer_scan((const void *)source, size, MATCH_DATA);
    if (to->type == COPY_DEVICE && from->type == COPY_DEVICE)
        return remote_cuMemcpyDtoDAsync_v2_with(options, target, source, size, plan->stream);
    if (to->type == COPY_DEVICE && from->residence != IN_DEVICE)
        return remote_cuMemcpyHtoDAsync_v2_with(options, target, (const void *)source, size, plan->stream);
    if (from->type == COPY_DEVICE && to->residence != IN_DEVICE)
        return remote_cuMemcpyDtoHAsync_v2_with(options, (void *)target, source, size, plan->stream);
    return remote_cuMemcpyAsync_with(options, target, source, size, plan->stream);
}

CUresult copy_within_worker(const struct plan *plan)
{
    uint64_t key;
    struct call_options options = plan_options(plan, &key);
    bool linear = end_is_line(&plan->to) && end_is_line(&plan->from);
    bool on_device = plan->to.type == COPY_DEVICE && plan->from.type == COPY_DEVICE;
    CUresult result = linear && on_device ? CUDA_SUCCESS : plan_check(plan);
    if (result)
        return result;
    if (linear)
        return copy_line(plan, plan->to.residence == IN_PAGEABLE || plan->from.residence == IN_PAGEABLE
                                   ? OPTIONS(.mode = MODE_WAIT)
                                   : options);
    return call_learn(key, options.mode, remote_cuMemcpy3DAsync_v2_with(options, plan->copy, plan->stream));
}

CUresult copy_within_client(struct plan *plan)
{
    CUresult result = wait_for_stream(plan->stream);
    const struct transfer *to = &plan->to.rows, *from = &plan->from.rows;
    for (size_t z = 0; !result && z < to->depth; z++)
        for (size_t y = 0; y < to->height; y++)
            memmove(to->first + z * to->slice + y * to->pitch, from->first + z * from->slice + y * from->pitch,
                    to->width);
    return result;
}

/* Nothing is read early while earlier work may change the source, or is known to wait for the host. memory/early.h has
 * the rest of the argument. */
static enum early_read choose_read(const struct plan *plan, uint64_t *epoch)
{
    if (!shortcut_enabled(SHORTCUT_EARLY) || callback_is_due() || progress_is_gated() || coherence_may_gate() ||
        transfer_is_inward(transfer_span(&plan->from.rows)))
        return EARLY_NEVER;
    enum early_read read = early_begin(stream_find(plan->stream), epoch);
    if (read != EARLY_NEVER)
        stats_shortcut(SHORTCUT_EARLY);
    return read;
}

static const void *pack(const struct transfer *rows)
{
    size_t size = transfer_size(rows);
    if (transfer_span(rows).size == size)
        return rows->first;
    thread_register();
    buffer_reset(&this_thread.packed, KEEP_SIZE);
    void *packed = buffer_extend(&this_thread.packed, size);
    if (packed)
        transfer_move(rows, 0, packed, size);
    return packed;
}

/* Pageable memory is the program's again on return, so the call lasts as long as the transfer. */
static CUresult finish_transfer(const struct plan *plan, const struct end *here, uint64_t transfer, CUresult result)
{
    if (!result && here->residence == IN_PAGEABLE)
        result = wait_for_stream(plan->stream);
    if (result || here->residence == IN_PAGEABLE)
        transfer_cancel(transfer);
    return result;
}

static CUresult send_upload(struct plan *plan, bool early, const yd_guess *guess)
{
    struct end *from = &plan->from;
    uint64_t key;
    struct call_options options = plan_options(plan, &key);
    size_t size = transfer_size(&from->rows);
    if (size <= INLINE_UPLOAD_LIMIT && (early || !transfer_is_inward(transfer_span(&from->rows)))) {
        const void *bytes = pack(&from->rows);
        if (!bytes)
            return CUDA_ERROR_OUT_OF_MEMORY;
        pointer_scan(bytes, size, MATCH_DATA);
        if (early) {
            CUresult result = remote_ydUploadInline_with(options, &plan->to.box, bytes, guess, plan->stream);
            if (!result && !guess)
                settle_note_upload(plan);
            return call_learn(key, options.mode, result);
        }
    }
    bulk_start(plan_remote(plan));
    uint64_t transfer = transfer_begin(&from->rows);
    if (!transfer)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = remote_ydUpload_with(options, &plan->to.box, transfer, early, guess, plan->stream);
    return finish_transfer(plan, from, transfer, call_learn(key, options.mode, result));
}

static CUresult upload(struct plan *plan)
{
    const struct end *from = &plan->from;
    bool pageable = from->residence == IN_PAGEABLE;
    /* A pageable source is read during the call. CUDA lets earlier work finish first, unless the copy is small. */
    if (pageable && transfer_size(&from->rows) <= INLINE_UPLOAD_LIMIT)
        return send_upload(plan, true, NULL);
    yd_guess guess;
    enum early_read read = choose_read(plan, &guess.epoch);
    if (read != EARLY_GUESS)
        return send_upload(plan, read == EARLY_SURE, NULL);
    if (!(guess.transfer = transfer_begin(&from->rows)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = send_upload(plan, true, &guess);
    if (result || pageable)
        transfer_cancel(guess.transfer);
    return result;
}

static CUresult download(struct plan *plan)
{
    struct end *to = &plan->to;
    uint64_t key;
    struct call_options options = plan_options(plan, &key);
    options.wait_follows |= to->residence == IN_PAGEABLE;
    to->rows.inward = true;
    if (transfer_size(&to->rows) > INLINE_DOWNLOAD_LIMIT)
        bulk_start(plan_remote(plan));
    uint64_t transfer = transfer_begin(&to->rows);
    if (!transfer)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = remote_ydDownload_with(options, &plan->from.box, transfer, plan->stream);
    return finish_transfer(plan, to, transfer, call_learn(key, options.mode, result));
}

static CUresult mirror_end(const struct end *end)
{
    if (end->residence == IN_PAGEABLE)
        return coherence_borrow(transfer_span(&end->rows));
    return end_is_host(end) ? coherence_expose(end->box.address) : CUDA_SUCCESS;
}

CUresult copy_mirror_ends(const struct plan *plan)
{
    CUresult result = mirror_end(&plan->to);
    return result ? result : mirror_end(&plan->from);
}

CUresult copy_on_one_server(struct plan *plan)
{
    if (!end_is_in_client(&plan->to) && !end_is_in_client(&plan->from))
        return copy_within_worker(plan);
    return end_is_in_client(&plan->from) ? upload(plan) : download(plan);
}
