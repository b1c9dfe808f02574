#include "client/work/copy.h"

#include "client/memory/bulk.h"
#include "client/memory/coherence.h"
#include "client/memory/early.h"
#include "client/memory/piece.h"
#include "client/memory/pointer_scan.h"
#include "client/memory/transfer.h"
#include "client/state/observed.h"
#include "client/state/progress.h"
#include "client/state/stats.h"
#include "client/state/thread.h"
#include "client/support/shortcut.h"
#include "client/work/callback.h"
#include "client/work/copy_plan.h"
#include "client/work/settle.h"
#include "client/work/wait.h"
#include "generated/submit.h"
#include "link/shared_pinned.h"
#include "wire/frame.h"

#include <sys/param.h>

enum {
    KEEP_SIZE = 2 * INLINE_UPLOAD_LIMIT,
    SCAN_LIMIT = 64 << 10, /* of shared memory, which is not otherwise read here, for addresses of registered memory */
    /* A larger upload is sent from where it is. That costs a round trip, but one core could not copy it as fast. */
    BUFFERED_LIMIT = 16 << 20,
    /* Bytes may never be fetched if their context has failed, and only a wait in the worker finds that out. */
    FETCH_TIMEOUT_US = 250000,
    PAGE = 4096,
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

/* Sends as much of a line as it finds buffers for, and leaves the rest in the plan. */
static CUresult send_pieces(struct plan *plan)
{
    struct transfer *from = &plan->from.rows;
    yd_box *to = &plan->to.box;
    size_t even = round_up(howmany(from->width, howmany(from->width, UPLOAD_PIECE_LIMIT)), PAGE);
    while (from->width) {
        yd_box part = *to;
        part.width = MIN(from->width, even);
        uint64_t transfer = piece_take(from->first, part.width, from->width, FETCH_TIMEOUT_US);
        if (!transfer)
            break;
        CUresult result = remote_ydUploadPiece_with(OPTIONS(.mode = MODE_POST), &part, transfer, plan->stream);
        if (result) {
            transfer_cancel(transfer);
            return result;
        }
        settle_note_upload(plan);
        from->first += part.width;
        to->address += part.width;
        to->width = from->width -= part.width;
    }
    return CUDA_SUCCESS;
}

/* Returns once the bulk lanes have read the whole source. */
static CUresult send_in_place(struct plan *plan)
{
    uint64_t key;
    struct call_options options = plan_options(plan, &key);
    options.wait_follows = false;
    atomic_bool cancelled = false;
    struct transfer rows = plan->from.rows;
    rows.cancelled = &cancelled;
    uint64_t transfer = transfer_begin(&rows);
    if (!transfer)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result =
        call_learn(key, options.mode, remote_ydUpload_with(options, &plan->to.box, transfer, true, NULL, plan->stream));
    if (!result && transfer_await_any(&transfer, 1, FETCH_TIMEOUT_US) == 0 && !cancelled)
        settle_note_upload(plan);
    else if (!result)
        result = wait_for_stream(plan->stream);
    transfer_cancel(transfer);
    return result;
}

/* For a large upload whose source must be free on return, and that nothing can hold in its stream. CUDA promises no
 * more of a pageable source than that it has been read; the caller follows with any wait that it owes. */
static CUresult take_upload(struct plan plan)
{
    bulk_start(plan_remote(&plan));
    bool buffered =
        plan.to.known && end_is_line(&plan.to) && end_is_line(&plan.from) && plan.from.rows.width <= BUFFERED_LIMIT;
    CUresult result = buffered ? send_pieces(&plan) : CUDA_SUCCESS;
    return result || !plan.from.rows.width ? result : send_in_place(&plan);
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
    if (read == EARLY_SURE && (pageable || plan->wait_follows) && transfer_size(&from->rows) > INLINE_UPLOAD_LIMIT &&
        plan->to.residence == IN_DEVICE && shortcut_enabled(SHORTCUT_UPLOADS))
        return take_upload(*plan);
    if (read != EARLY_GUESS)
        return send_upload(plan, read == EARLY_SURE, NULL);
    if (!(guess.transfer = transfer_begin(&from->rows)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = send_upload(plan, true, &guess);
    if (result || pageable)
        transfer_cancel(guess.transfer);
    return result;
}

/* The shortcut `streaming`: the stream passes a download once its bytes are sent, and the client holds back the
 * worker's later messages until they have arrived. That is exact if those messages are the only way to learn of the
 * stream's progress. They are not if the device's writes reach the program through shared memory, or reach another
 * process. */
static bool may_stream(const struct remote *remote)
{
    return shortcut_enabled(SHORTCUT_STREAMING) && !shared_pinned_available(remote->command) &&
           !early_memory_is_shared();
}

static CUresult download(struct plan *plan)
{
    struct end *to = &plan->to;
    uint64_t key;
    struct call_options options = plan_options(plan, &key);
    options.wait_follows |= to->residence == IN_PAGEABLE;
    to->rows.inward = true;
    bool large = transfer_size(&to->rows) > INLINE_DOWNLOAD_LIMIT, streamed = large && may_stream(plan_remote(plan));
    if (large)
        bulk_start(plan_remote(plan));
    if (streamed)
        stats_shortcut(SHORTCUT_STREAMING);
    uint64_t transfer = transfer_begin(&to->rows);
    if (!transfer)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = streamed ? remote_ydStreamDownload_with(options, &plan->from.box, transfer, plan->stream)
                               : remote_ydDownload_with(options, &plan->from.box, transfer, plan->stream);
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

static enum memory_kind kind_of(const struct end *end)
{
    if (end->box.array)
        return MEMORY_ARRAY;
    if (end_is_host(end))
        return end->residence == IN_PAGEABLE ? MEMORY_PAGEABLE : MEMORY_PINNED;
    return end->residence == IN_DEVICE ? MEMORY_DEVICE : MEMORY_MANAGED;
}

CUresult copy_on_one_server(struct plan *plan)
{
    if (observing() && observed_now) {
        observed_now->from = kind_of(&plan->from);
        observed_now->to = kind_of(&plan->to);
    }
    if (!end_is_in_client(&plan->to) && !end_is_in_client(&plan->from))
        return copy_within_worker(plan);
    return end_is_in_client(&plan->from) ? upload(plan) : download(plan);
}
