#include "worker/transfer/bulk_copy.h"

#include "base/pace.h"
#include "worker/core/outbox.h"
#include "worker/transfer/box.h"
#include "worker/transfer/staging.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    SLOT_SIZE = 1 << 20,
    MOST_SLOTS = 32,
    FEWEST_SLOTS = 4,
    LARGE_RINGS = 4, /* in each context; further ones have the fewest slots */
    SMALLEST_BLOCK = 256 << 10,
    BLOCKS_WANTED = 32,
    POLLER_SPIN_US = 500,
    PAGE = 4096,
};

/* Blocks are numbered consecutively, and the numbers wrap as cuStreamWaitValue32 expects. `device` and `host` each hold
 * the last block up to which that side has finished all. Each has its own cache line, since different sides write
 * them. */
struct counters {
    _Alignas(128) _Atomic uint32_t device;
    _Alignas(128) _Atomic uint32_t host;
    _Alignas(128) _Atomic uint32_t reached; /* the first block of the copy that the stream has come to */
};

struct block {
    struct block_request request;
    uint32_t number, first; /* its own, and that of its copy's first block */
    bool early;
    STAILQ_ENTRY(block) link;
};

struct ring {
    CUcontext context;
    uint64_t stream; /* the client's handle for the stream that it serves, or served last */
    struct counters *counters;
    uint8_t *slots;
    uint32_t slot_count;
    uint32_t last;  /* the number of the last block */
    uint32_t moved; /* a bit for each slot whose block has moved, but not yet all before it */
    unsigned taken;
    STAILQ_HEAD(, block) blocks;
    TAILQ_ENTRY(ring) link;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards all but the device's counters */
static pthread_cond_t wanted = PTHREAD_COND_INITIALIZER, returned = PTHREAD_COND_INITIALIZER;
static TAILQ_HEAD(, ring) rings = TAILQ_HEAD_INITIALIZER(rings);
static int free_lanes;
static bool has_poller; /* one thread polls the counters while the others sleep */

static bool has_passed(uint32_t counter, uint32_t number)
{
    return (int32_t)(counter - number) >= 0;
}

static uint8_t *slot_of(const struct ring *ring, uint32_t number)
{
    return ring->slots + (size_t)(number % ring->slot_count) * SLOT_SIZE;
}

/* ---- The bulk lanes' side */

static bool can_move_locked(const struct ring *ring)
{
    const struct block *block = STAILQ_FIRST(&ring->blocks);
    const struct counters *counters = ring->counters;
    if (!block || block->request.action == BLOCK_STORE)
        return block && has_passed(counters->device, block->number);
    uint32_t before = block->number - ring->slot_count;
    return has_passed(counters->device, before) && has_passed(counters->host, before) &&
           (block->early || has_passed(counters->reached, block->first));
}

static struct ring *find_ready_locked(bool *any_block)
{
    *any_block = false;
    struct ring *ring;
    TAILQ_FOREACH (ring, &rings, link) {
        *any_block |= !STAILQ_EMPTY(&ring->blocks);
        if (can_move_locked(ring))
            break;
    }
    return ring;
}

static void take_locked(struct ring *ring, struct bulk_block *taken)
{
    struct block *block = STAILQ_FIRST(&ring->blocks);
    STAILQ_REMOVE_HEAD(&ring->blocks, link);
    ring->taken++;
    *taken = (struct bulk_block){block->request, !block->early, slot_of(ring, block->number), ring, block->number};
    free(block);
    /* The ring goes to the back of the list, so that a long copy does not starve other streams. */
    TAILQ_REMOVE(&rings, ring, link);
    TAILQ_INSERT_TAIL(&rings, ring, link);
}

void bulk_copy_take(struct bulk_block *taken)
{
    pthread_mutex_lock(&lock);
    free_lanes++;
    struct ring *ring;
    bool any_block, polling = false;
    for (int64_t since = 0; !(ring = find_ready_locked(&any_block));) {
        if (any_block && !has_poller) {
            has_poller = polling = true;
            since = pace_now_us();
        }
        if (polling && any_block) {
            pthread_mutex_unlock(&lock);
            if (!pace_spin(since, POLLER_SPIN_US))
                pace_sleep(pace_nap_us(since));
            pthread_mutex_lock(&lock);
            continue;
        }
        has_poller &= !polling;
        polling = false;
        pthread_cond_wait(&wanted, &lock);
    }
    has_poller &= !polling;
    free_lanes--;
    take_locked(ring, taken);
    if (find_ready_locked(&any_block))
        pthread_cond_broadcast(&wanted);
    else if (any_block && !has_poller)
        pthread_cond_signal(&wanted);
    pthread_mutex_unlock(&lock);
}

bool bulk_copy_take_next(const struct bulk_block *present, struct bulk_block *next)
{
    pthread_mutex_lock(&lock);
    bool any_block;
    struct ring *ring = free_lanes ? NULL : find_ready_locked(&any_block);
    bool found = ring && STAILQ_FIRST(&ring->blocks)->request.action == present->request.action;
    if (found)
        take_locked(ring, next);
    pthread_mutex_unlock(&lock);
    return found;
}

void bulk_copy_return(const struct bulk_block *taken)
{
    struct ring *ring = taken->ring;
    pthread_mutex_lock(&lock);
    ring->moved |= 1U << taken->number % ring->slot_count;
    for (uint32_t bit; ring->moved & (bit = 1U << (ring->counters->host + 1) % ring->slot_count);) {
        ring->moved &= ~bit;
        ring->counters->host++;
    }
    if (--ring->taken == 0)
        pthread_cond_broadcast(&returned);
    pthread_mutex_unlock(&lock);
}

/* ---- Creating and destroying rings */

static CUresult create(CUcontext context, uint32_t slot_count, struct ring **out)
{
    struct ring *ring = calloc(1, sizeof *ring);
    if (!ring)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t size = (size_t)slot_count * SLOT_SIZE;
    CUresult result = staging_allocate(context, size + PAGE, &ring->slots);
    if (result) {
        free(ring);
        return result;
    }
    ring->context = context;
    ring->counters = (struct counters *)(ring->slots + size);
    ring->slot_count = slot_count;
    STAILQ_INIT(&ring->blocks);
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&rings, ring, link);
    pthread_mutex_unlock(&lock);
    *out = ring;
    return CUDA_SUCCESS;
}

static bool is_idle(const struct ring *ring)
{
    return ring->counters->device == ring->last && ring->counters->host == ring->last;
}

/* A stream with a copy under way keeps its ring, which keeps its copies in order. Otherwise it gets the context's
 * largest idle ring, or a new one. */
static CUresult choose(const struct job *job, CUstream stream, struct ring **out)
{
    CUcontext context = job_stream_context(job, stream);
    uint64_t handle = job->stream ? job->stream->entry.handle : 0;
    struct ring *best = NULL, *ring;
    unsigned count = 0;
    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (ring, &rings, link) {
        if (ring->context != context)
            continue;
        count++;
        bool idle = is_idle(ring);
        if (!idle && ring->stream == handle)
            break;
        if (idle && (!best || ring->slot_count > best->slot_count))
            best = ring;
    }
    pthread_mutex_unlock(&lock);
    *out = ring ? ring : best;
    CUresult result = *out ? CUDA_SUCCESS : create(context, count < LARGE_RINGS ? MOST_SLOTS : FEWEST_SLOTS, out);
    if (!result)
        (*out)->stream = handle;
    return result;
}

static void cancel_locked(struct ring *ring)
{
    uint64_t told = 0;
    for (struct block *block; (block = STAILQ_FIRST(&ring->blocks)); free(block)) {
        STAILQ_REMOVE_HEAD(&ring->blocks, link);
        if (block->request.transfer != told)
            outbox_put(MESSAGE_CANCELLED, block->request.transfer, 0, NULL, 0);
        told = block->request.transfer;
    }
    while (ring->taken)
        pthread_cond_wait(&returned, &lock);
    ring->moved = 0;
    ring->counters->host = ring->counters->device = ring->counters->reached = ring->last;
}

static struct ring *find_locked(CUcontext context, bool busy)
{
    struct ring *ring = TAILQ_FIRST(&rings);
    while (ring && (ring->context != context || (busy && is_idle(ring))))
        ring = TAILQ_NEXT(ring, link);
    return ring;
}

void bulk_copy_cancel(CUcontext context)
{
    pthread_mutex_lock(&lock);
    for (struct ring *ring; (ring = find_locked(context, true));)
        cancel_locked(ring);
    pthread_mutex_unlock(&lock);
}

void bulk_copy_drop_context(CUcontext context)
{
    for (struct ring *ring;; free(ring)) {
        pthread_mutex_lock(&lock);
        if ((ring = find_locked(context, false)))
            TAILQ_REMOVE(&rings, ring, link);
        pthread_mutex_unlock(&lock);
        if (!ring)
            return;
        staging_free(ring->slots, (size_t)ring->slot_count * SLOT_SIZE + PAGE);
    }
}

/* ---- The dispatcher's side */

static void add_block(struct ring *ring, struct block model)
{
    struct block *block = malloc(sizeof *block);
    if (!block)
        outbox_exit(-ENOMEM);
    *block = model;
    pthread_mutex_lock(&lock);
    block->number = ++ring->last;
    STAILQ_INSERT_TAIL(&ring->blocks, block, link);
    if (!has_poller)
        pthread_cond_signal(&wanted);
    pthread_mutex_unlock(&lock);
}

static CUresult await_host(const struct ring *ring, uint32_t number, CUstream stream)
{
    if (has_passed(ring->counters->host, number))
        return CUDA_SUCCESS;
    return driver.cuStreamWaitValue32_v2(stream, (CUdeviceptr)&ring->counters->host, number, CU_STREAM_WAIT_VALUE_GEQ);
}

static CUresult count_block(const struct ring *ring, uint32_t number, CUstream stream)
{
    return driver.cuStreamWriteValue32_v2(stream, (CUdeviceptr)&ring->counters->device, number, 0);
}

/* The block is offered to the lanes before the stream is told to wait for it. The driver may block the dispatcher in
 * the copy behind that wait, and the lanes must then be able to release it. */
static CUresult queue_fetch(struct ring *ring, struct block block, const yd_box *part, CUstream stream)
{
    uint32_t number = ring->last + 1;
    add_block(ring, block);
    CUresult result = await_host(ring, number, stream);
    if (!result)
        result = box_write(part, slot_of(ring, number), stream);
    CUresult counted = count_block(ring, number, stream);
    return result ? result : counted;
}

static CUresult queue_store(struct ring *ring, struct block block, const yd_box *part, CUstream stream)
{
    uint32_t number = ring->last + 1;
    CUresult result = await_host(ring, number - ring->slot_count, stream);
    if (!result)
        result = box_read(part, slot_of(ring, number), stream);
    if (result)
        return result;
    add_block(ring, block);
    return count_block(ring, number, stream);
}

static CUresult queue_copy(const struct job *job, const yd_box *box, struct block block, CUstream stream)
{
    struct ring *ring;
    CUresult result = choose(job, stream, &ring);
    if (result)
        return result;
    block.first = ring->last + 1;
    /* If the driver refuses work for this stream, this call fails, before any block has been queued that would never
     * move. */
    result = driver.cuStreamWriteValue32_v2(stream, (CUdeviceptr)&ring->counters->reached, block.first, 0);
    size_t size = box_size(box), limit = MIN(MAX(round_up(size / BLOCKS_WANTED, PAGE), SMALLEST_BLOCK), SLOT_SIZE);
    bool stores = block.request.action == BLOCK_STORE;
    for (; !result && block.request.offset < size; block.request.offset += block.request.size) {
        yd_box part = box_part(box, block.request.offset, limit);
        block.request.size = box_size(&part);
        result = (stores ? queue_store : queue_fetch)(ring, block, &part, stream);
    }
    /* The stream must not pass a download until the client has all its bytes. */
    CUresult gated = stores ? await_host(ring, ring->last, stream) : CUDA_SUCCESS;
    return result ? result : gated;
}

CUresult bulk_copy_upload(const struct job *job, const yd_box *box, uint64_t transfer, bool early, CUstream stream)
{
    return queue_copy(job, box,
                      (struct block){.request = {.transfer = transfer, .action = BLOCK_FETCH}, .early = early}, stream);
}

CUresult bulk_copy_download(const struct job *job, const yd_box *box, uint64_t transfer, CUstream stream)
{
    return queue_copy(job, box, (struct block){.request = {.transfer = transfer, .action = BLOCK_STORE}}, stream);
}
