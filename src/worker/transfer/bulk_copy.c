#include "worker/transfer/bulk_copy.h"

#include "base/pace.h"
#include "worker/core/outbox.h"
#include "worker/transfer/box.h"
#include "worker/transfer/inline_copy.h"
#include "worker/transfer/ring.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    SMALLEST_BLOCK = 64 << 10,
    USUAL_BLOCK = 256 << 10,
    BLOCKS_WANTED = 32,
    BLOCKS_AT_ONCE = 8,
    STEPS_IN_A_BLOCK = 3,
    PAGE = 4096
};

struct bulk_copy {
    yd_box box;
    CUstream stream;
    bool is_piece;           /* its neighbours keep the other lanes busy, so it is not cut */
    struct ring_block block; /* the next one */
    const struct ring *ring;
    uint32_t last; /* the ring's last block when the copy paused */
};

static CUresult await_host(const struct ring *ring, uint32_t number, CUstream stream)
{
    if (ring_has_passed(ring->counters->host, number))
        return CUDA_SUCCESS;
    return driver.cuStreamWaitValue32_v2(stream, (CUdeviceptr)&ring->counters->host, number, CU_STREAM_WAIT_VALUE_GEQ);
}

static CUresult count_block(const struct ring *ring, uint32_t number, CUstream stream)
{
    return driver.cuStreamWriteValue32_v2(stream, (CUdeviceptr)&ring->counters->device, number, 0);
}

/* The block is offered to the lanes before the stream is told to wait for it. Should the driver block the dispatcher
 * in the copy behind that wait, the lanes can then release it. */
static CUresult queue_fetch(struct ring *ring, struct ring_block block, const yd_box *part, CUstream stream)
{
    uint32_t number = ring->last + 1;
    ring_add_block(ring, block);
    CUresult result = await_host(ring, number, stream);
    if (!result)
        result = box_write(part, ring_slot(ring, number), stream);
    CUresult counted = count_block(ring, number, stream);
    return result ? result : counted;
}

static CUresult queue_store(struct ring *ring, struct ring_block block, const yd_box *part, CUstream stream)
{
    uint32_t number = ring->last + 1;
    CUresult result = await_host(ring, number - ring->slot_count, stream);
    if (!result)
        result = box_read(part, ring_slot(ring, number), stream);
    if (result)
        return result;
    ring_add_block(ring, block);
    return count_block(ring, number, stream);
}

/* Each direct copy that is queued has a stream of its own, and so holds a ring. There may be hundreds of small ones. */
static CUresult choose_ring(const struct job *job, const struct bulk_copy *copy, struct ring **out)
{
    bool small = copy->block.route == ROUTE_PEER && box_size(&copy->box) <= RING_SMALL_SIZE;
    return ring_choose(job, copy->stream, small, out);
}

/* Has the stream tell when it gets here. If the driver refuses work for this stream, this fails, before any block has
 * been queued that would never move. */
static CUresult begin_in_ring(struct bulk_copy *copy, const struct ring *ring)
{
    copy->block.first = ring->last + 1;
    return driver.cuStreamWriteValue32_v2(copy->stream, (CUdeviceptr)&ring->counters->reached, copy->block.first, 0);
}

static bool is_finished(const struct bulk_copy *copy)
{
    return copy->block.request.offset >= box_size(&copy->box);
}

/* A short copy to or from the client is cut finely enough that each lane has a block. */
static size_t block_limit(const struct bulk_copy *copy)
{
    size_t size = box_size(&copy->box), least = USUAL_BLOCK;
    if (copy->block.route == ROUTE_CLIENT)
        least = MIN(MAX(round_up(size / BLOCKS_AT_ONCE + 1, PAGE), SMALLEST_BLOCK), USUAL_BLOCK);
    size_t wanted = copy->is_piece ? UPLOAD_PIECE_LIMIT : round_up(size / BLOCKS_WANTED, PAGE);
    return MIN(MAX(wanted, least), RING_SLOT_SIZE);
}

static bool is_short_download(const struct bulk_copy *copy, const struct ring *ring)
{
    return copy->block.route == ROUTE_CLIENT && copy->block.request.action != BLOCK_FETCH &&
           !copy->block.request.offset && box_size(&copy->box) <= RING_SLOT_SIZE && ring->slot_count >= BLOCKS_AT_ONCE;
}

/* The device takes longer to start a short block's copy than to do it, so one copy serves all blocks. They lie in the
 * last one's slot, which is not used again before all have moved. */
static CUresult queue_short_download(struct bulk_copy *copy, struct ring *ring)
{
    struct block_request *request = &copy->block.request;
    size_t size = box_size(&copy->box), limit = block_limit(copy);
    uint32_t last = ring->last + howmany(size, limit);
    CUresult result = await_host(ring, last - ring->slot_count, copy->stream);
    if (result || (result = box_read(&copy->box, ring_slot(ring, last), copy->stream)))
        return result;
    for (; !is_finished(copy); request->offset += request->size) {
        request->size = MIN(limit, size - request->offset);
        struct ring_block block = copy->block;
        block.bytes = ring_slot(ring, last) + request->offset;
        block.queued_us = request->offset ? 0 : pace_now_us();
        block.lanes_wanted = last - ring->last;
        block.ends_copy = request->offset + request->size == size;
        ring_add_block(ring, block);
    }
    return count_block(ring, last, copy->stream);
}

static CUresult queue_blocks(struct job *job, struct bulk_copy *copy, struct ring *ring)
{
    struct block_request *request = &copy->block.request;
    size_t limit = block_limit(copy);
    bool stores = request->action != BLOCK_FETCH, is_short = is_short_download(copy, ring);
    CUresult result = is_short ? queue_short_download(copy, ring) : CUDA_SUCCESS;
    job->queue_entries = STEPS_IN_A_BLOCK * (1 + is_short);
    for (int i = 0; !result && i < BLOCKS_AT_ONCE && !is_finished(copy); i++, request->offset += request->size) {
        yd_box part = box_part(&copy->box, request->offset, limit);
        request->size = box_size(&part);
        copy->block.ends_copy = request->offset + request->size == box_size(&copy->box);
        result = (stores ? queue_store : queue_fetch)(ring, copy->block, &part, copy->stream);
        job->queue_entries += STEPS_IN_A_BLOCK;
    }
    copy->ring = ring;
    copy->last = ring->last;
    /* The stream must not pass a download until the client has all its bytes, or has been told to wait for them. */
    CUresult gated =
        stores && (result || is_finished(copy)) ? await_host(ring, ring->last, copy->stream) : CUDA_SUCCESS;
    return result ? result : gated;
}

/* A client that waits for half of a direct copy gets the error in the reply, and abandons the copy itself. */
static CUresult cancel_if_failed(const struct job *job, const struct bulk_copy *copy, CUresult result)
{
    if (result && copy->block.route == ROUTE_CLIENT)
        outbox_put(MESSAGE_CANCELLED, copy->block.request.transfer, 0, NULL, 0);
    else if (result && !job->frame.detail)
        outbox_put(MESSAGE_COPY_FAILED, copy->block.request.transfer, result, NULL, 0);
    return result;
}

/* If all that was queued has moved meanwhile, another stream may have taken the ring. The stream has then reached the
 * copy, so nothing is early any more. */
static CUresult resume(struct job *job)
{
    struct bulk_copy *copy = job->deferred.target;
    struct ring *ring;
    CUresult result = choose_ring(job, copy, &ring);
    if (!result && (ring != copy->ring || ring->last != copy->last)) {
        copy->block.early = false;
        copy->block.guard = NULL;
        result = begin_in_ring(copy, ring);
    }
    result = cancel_if_failed(job, copy, result ? result : queue_blocks(job, copy, ring));
    if (!result && !is_finished(copy))
        return JOB_PAUSED;
    free(copy);
    return result;
}

static CUresult begin(struct job *job, struct bulk_copy copy, const yd_guess *guess)
{
    struct ring *ring;
    CUresult result = choose_ring(job, &copy, &ring);
    if (!result)
        result = begin_in_ring(&copy, ring);
    if (!result && guess)
        result = inline_copy_guard(job, *guess, copy.stream, &copy.block.guard);
    result = cancel_if_failed(job, &copy, result ? result : queue_blocks(job, &copy, ring));
    if (result || is_finished(&copy))
        return result;
    struct bulk_copy *rest = malloc(sizeof *rest);
    if (!rest)
        outbox_exit(-ENOMEM);
    *rest = copy;
    return job_pause(job, (struct deferred){resume, rest});
}

CUresult bulk_copy_upload(struct job *job, const yd_box *box, uint64_t transfer, bool early, const yd_guess *guess,
                          CUstream stream)
{
    struct ring_block block = {.request = {.transfer = transfer, .action = BLOCK_FETCH}, .early = early};
    return begin(job, (struct bulk_copy){.box = *box, .stream = stream, .block = block}, guess);
}

CUresult bulk_copy_upload_piece(struct job *job, const yd_box *box, uint64_t transfer, CUstream stream)
{
    struct ring_block block = {.request = {.transfer = transfer, .action = BLOCK_FETCH}, .early = true};
    return begin(job, (struct bulk_copy){.box = *box, .stream = stream, .is_piece = true, .block = block}, NULL);
}

CUresult bulk_copy_download(struct job *job, const yd_box *box, uint64_t transfer, bool streamed, CUstream stream)
{
    struct ring_block block = {.request = {.transfer = transfer, .action = streamed ? BLOCK_STREAM : BLOCK_STORE}};
    return begin(job, (struct bulk_copy){.box = *box, .stream = stream, .block = block}, NULL);
}

CUresult bulk_copy_direct(struct job *job, const yd_box *box, uint64_t copy, unsigned peer, bool is_target,
                          CUstream stream)
{
    struct ring_block block = {.request = {.transfer = copy, .action = is_target ? BLOCK_FETCH : BLOCK_STORE},
                               .route = ROUTE_PEER,
                               .peer = peer};
    return begin(job, (struct bulk_copy){.box = *box, .stream = stream, .block = block}, NULL);
}
