#include "worker/transfer/inline_copy.h"

#include "base/pace.h"
#include "worker/core/driver.h"
#include "worker/core/outbox.h"
#include "worker/transfer/box.h"
#include "worker/transfer/ring.h"
#include "worker/transfer/staging.h"

#include <errno.h>
#include <stdlib.h>

enum {
    CHUNK_SIZE = 2 << 20,
    ALIGNMENT = 256,
    HEADER_SIZE = 2 * ALIGNMENT, /* holds a copy's counters */
    USUAL_CHUNKS = 64,           /* more are pinned only if no copy ends within TIMEOUT_US */
    TIMEOUT_US = 200000,
};

struct chunk {
    CUcontext context;
    uint8_t *bytes;
    size_t used;
    unsigned copies;
    LIST_ENTRY(chunk) link;
};

struct copy {
    struct chunk *chunk;
    struct counters *counters; /* `device` is its flag, and the others are for its guard */
    struct guard *guard;
    uint8_t *bytes;
    size_t size;
    uint64_t transfer; /* of a download, or of an upload's guess */
    bool done;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static LIST_HEAD(, chunk) chunks;
static struct buffer copies; /* in the order of their calls */
static atomic_bool pending;

/* ---- Buffers */

static bool take_room(CUcontext context, struct copy *copy, unsigned *chunk_count)
{
    size_t size = HEADER_SIZE + round_up(copy->size, ALIGNMENT);
    *chunk_count = 0;
    pthread_mutex_lock(&lock);
    struct chunk *chunk;
    LIST_FOREACH (chunk, &chunks, link) {
        ++*chunk_count;
        if (!chunk->copies)
            chunk->used = 0;
        if (chunk->context == context && size <= CHUNK_SIZE - chunk->used)
            break;
    }
    if (chunk) {
        copy->chunk = chunk;
        copy->counters = (struct counters *)(chunk->bytes + chunk->used);
        copy->bytes = chunk->bytes + chunk->used + HEADER_SIZE;
        *copy->counters = (struct counters){0};
        chunk->used += size;
        chunk->copies++;
    }
    pthread_mutex_unlock(&lock);
    return chunk != NULL;
}

static CUresult add_chunk(CUcontext context)
{
    struct chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk)
        return CUDA_ERROR_OUT_OF_MEMORY;
    chunk->context = context;
    CUresult result = staging_allocate(context, CHUNK_SIZE, &chunk->bytes);
    if (result) {
        free(chunk);
        return result;
    }
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&chunks, chunk, link);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

void inline_copy_warm(CUcontext context)
{
    add_chunk(context);
}

/* When all chunks are full, waits for earlier copies to end. That wait is limited, because their streams may be waiting
 * for a call that the dispatcher has yet to run. One stream alone counts as full before it comes to that. */
static CUresult find_room(const struct job *job, CUstream stream, struct copy *copy)
{
    CUcontext context = job_stream_context(job, stream);
    unsigned chunk_count;
    for (int64_t since = 0; !take_room(context, copy, &chunk_count);) {
        if (inline_copy_sweep())
            continue;
        since = since ? since : pace_now_us();
        if (chunk_count >= USUAL_CHUNKS && pending && pace_now_us() - since < TIMEOUT_US) {
            pace_sleep(pace_nap_us(since));
            continue;
        }
        CUresult result = add_chunk(context);
        if (result)
            return result;
    }
    return CUDA_SUCCESS;
}

void inline_copy_drop_context(CUcontext context)
{
    for (struct chunk *chunk;; free(chunk)) {
        pthread_mutex_lock(&lock);
        for (chunk = LIST_FIRST(&chunks); chunk && chunk->context != context;)
            chunk = LIST_NEXT(chunk, link);
        if (chunk)
            LIST_REMOVE(chunk, link);
        pthread_mutex_unlock(&lock);
        if (!chunk)
            return;
        staging_free(chunk->bytes, CHUNK_SIZE);
    }
}

/* ---- Copies */

/* Has the stream set the copy's flag and lists the copy or, if `result` says that queueing it failed, frees its
 * buffer. */
static CUresult follow(const struct copy *copy, CUstream stream, CUresult result)
{
    if (!result)
        result = driver.cuStreamWriteValue32_v2(stream, (CUdeviceptr)&copy->counters->device, 1, 0);
    pthread_mutex_lock(&lock);
    if (result) {
        if (copy->guard)
            ring_end_guard(copy->guard);
        copy->chunk->copies--;
    } else {
        buffer_append(&copies, copy, sizeof *copy);
        pending = true;
    }
    if (copies.failed)
        outbox_exit(-ENOMEM);
    pthread_mutex_unlock(&lock);
    return result;
}

/* Has the stream stop at a new guard of the copy, should its guess be revoked. */
static CUresult queue_guard(struct copy *copy, yd_guess guess, CUstream stream)
{
    copy->transfer = guess.transfer;
    copy->guard = ring_begin_guard(copy->chunk->context, copy->counters, guess, copy->bytes, copy->size);
    CUstreamBatchMemOpParams steps[2];
    memset(steps, 0, sizeof steps);
    steps[0].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
    steps[0].writeValue.address = (CUdeviceptr)&copy->counters->reached;
    steps[0].writeValue.value = 1;
    steps[1].waitValue.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
    steps[1].waitValue.address = (CUdeviceptr)&copy->counters->host;
    steps[1].waitValue.flags = CU_STREAM_WAIT_VALUE_GEQ;
    return driver.cuStreamBatchMemOp_v2(stream, 2, steps, 0);
}

CUresult inline_copy_guard(const struct job *job, yd_guess guess, CUstream stream, struct guard **guard)
{
    struct copy copy = {0};
    CUresult result = find_room(job, stream, &copy);
    if (result)
        return result;
    result = queue_guard(&copy, guess, stream);
    *guard = copy.guard;
    return follow(&copy, stream, result);
}

CUresult inline_copy_upload(const struct job *job, const yd_box *box, const void *bytes, const yd_guess *guess,
                            CUstream stream)
{
    struct copy copy = {.size = box_size(box)};
    CUresult result = find_room(job, stream, &copy);
    if (result)
        return result;
    memcpy(copy.bytes, bytes, copy.size);
    result = guess ? queue_guard(&copy, *guess, stream) : CUDA_SUCCESS;
    return follow(&copy, stream, result ? result : box_write(box, copy.bytes, stream));
}

CUresult inline_copy_download(const struct job *job, const yd_box *box, uint64_t transfer, CUstream stream)
{
    struct copy copy = {.size = box_size(box), .transfer = transfer};
    CUresult result = find_room(job, stream, &copy);
    return result ? result : follow(&copy, stream, box_read(box, copy.bytes, stream));
}

/* Ends the copies that are done and, if `abandoned` is not null, all others of that context. */
static bool sweep(CUcontext abandoned)
{
    pthread_mutex_lock(&lock);
    struct copy *list = (struct copy *)copies.bytes;
    size_t count = copies.size / sizeof *list, kept = 0;
    /* The flags are read from the newest copy to the oldest. So when a copy is seen finished, every earlier copy that
     * it waited for is seen finished too. */
    for (size_t i = count; i-- > 0;)
        list[i].done = list[i].counters->device;
    for (const struct copy *copy = list; copy < list + count; copy++) {
        if (!copy->done && copy->chunk->context != abandoned) {
            list[kept++] = *copy;
            continue;
        }
        bool has_data = copy->done && !copy->guard;
        if (copy->guard)
            ring_end_guard(copy->guard);
        if (copy->transfer)
            outbox_put(has_data ? MESSAGE_DATA : MESSAGE_CANCELLED, copy->transfer, 0, copy->bytes,
                       has_data ? copy->size : 0);
        copy->chunk->copies--;
    }
    copies.size = kept * sizeof *list;
    pending = kept != 0;
    pthread_mutex_unlock(&lock);
    return kept != count;
}

bool inline_copy_sweep(void)
{
    return pending && sweep(NULL);
}

void inline_copy_cancel(CUcontext context)
{
    sweep(context);
}

bool inline_copy_is_pending(void)
{
    return pending;
}
