#include "client/transfer.h"

#include "base/pace.h"
#include "client/coherence.h"
#include "client/news.h"
#include "client/stats.h"
#include "wire/frame.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum { FEWEST_LANES = 2, AWAIT_US = 100, PIECE_SIZE = 256 << 10 };

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards every transfer, and what follows */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct transfer *moving;

static bool is_contiguous(const struct transfer *transfer)
{
    return transfer_span(transfer).size == transfer_size(transfer);
}

void transfer_move(const struct transfer *transfer, size_t offset, void *packed, size_t size)
{
    size_t width = is_contiguous(transfer) ? transfer_size(transfer) : transfer->width;
    for (uint8_t *bytes = packed; size;) {
        size_t row = offset / width, column = offset % width, length = MIN(size, width - column);
        uint8_t *place = transfer->first + row / transfer->height * transfer->slice +
                         row % transfer->height * transfer->pitch + column;
        memcpy(transfer->inward ? place : bytes, transfer->inward ? bytes : place, length);
        bytes += length;
        offset += length;
        size -= length;
    }
}

/* ---- Lives */

static struct transfer *find_locked(uint64_t name)
{
    struct object *object = object_find((void *)name, KIND_TRANSFER);
    return object ? &object->transfer : NULL;
}

static void end_if_done_locked(struct transfer *transfer)
{
    if (transfer->remaining || transfer->users)
        return;
    if (transfer->next)
        transfer->next->link = transfer->link;
    *transfer->link = transfer->next;
    object_destroy((void *)transfer->name);
    pthread_cond_broadcast(&changed);
}

static struct transfer *acquire(uint64_t name, size_t offset, size_t size, bool inward)
{
    pthread_mutex_lock(&lock);
    struct transfer *transfer = find_locked(name);
    if (transfer && transfer->inward == inward && size <= transfer->remaining &&
        offset <= transfer_size(transfer) - size)
        transfer->users++;
    else
        transfer = NULL;
    pthread_mutex_unlock(&lock);
    return transfer;
}

static void release(struct transfer *transfer, size_t moved)
{
    pthread_mutex_lock(&lock);
    transfer->users--;
    transfer->remaining -= MIN(moved, transfer->remaining);
    end_if_done_locked(transfer);
    pthread_mutex_unlock(&lock);
}

static void cancel_locked(struct transfer *transfer)
{
    uint64_t name = transfer->name;
    transfer->remaining = 0;
    end_if_done_locked(transfer);
    while (find_locked(name))
        pthread_cond_wait(&changed, &lock);
}

void transfer_cancel(uint64_t name)
{
    pthread_mutex_lock(&lock);
    struct transfer *transfer = find_locked(name);
    if (transfer)
        cancel_locked(transfer);
    pthread_mutex_unlock(&lock);
}

static struct transfer *find_within_locked(struct span span, bool inward_only)
{
    for (struct transfer *transfer = moving; transfer; transfer = transfer->next) {
        struct span own = transfer_span(transfer);
        if ((transfer->inward || !inward_only) && own.start < span_end(&span) && span.start < span_end(&own))
            return transfer;
    }
    return NULL;
}

void transfer_cancel_within(struct span span)
{
    pthread_mutex_lock(&lock);
    for (struct transfer *transfer; (transfer = find_within_locked(span, false));)
        cancel_locked(transfer);
    pthread_mutex_unlock(&lock);
}

bool transfer_is_inward(struct span span)
{
    pthread_mutex_lock(&lock);
    bool found = find_within_locked(span, true) != NULL;
    pthread_mutex_unlock(&lock);
    return found;
}

/* Blocks arrive without news, so this polls. */
void transfer_await_inward(struct span span)
{
    while (transfer_is_inward(span) && !session.lost) {
        news_poll();
        pace_sleep(AWAIT_US);
    }
}

bool transfer_deliver(uint64_t name, const void *bytes, size_t size)
{
    struct transfer *transfer = acquire(name, 0, size, true);
    if (!transfer)
        return true; /* cancelled */
    bool whole = size == transfer_size(transfer);
    if (whole)
        transfer_move(transfer, 0, (void *)bytes, size);
    release(transfer, size);
    return whole;
}

/* ---- Bulk lanes */

/* Each piece is sent while its scan still has it in the core's cache. The worker uses only whole blocks, so memory
 * that the pieces point to must be mirrored before the last. */
static int answer(struct lane *lane, bool known, uint8_t *bytes, size_t size)
{
    stats_add(STAT_BYTES_SENT, 1 + size);
    bool points = false;
    int error = size ? 0 : lane_send(lane, &(struct iovec){&known, 1}, 1);
    for (size_t done = 0, piece; !error && done < size; done += piece) {
        piece = MIN(size - done, PIECE_SIZE);
        points |= coherence_scan(bytes + done, piece, SIGHTING_CLEAR);
        if (points && done + piece == size)
            coherence_catch_up();
        struct iovec parts[] = {{&known, 1}, {bytes + done, piece}};
        error = done ? lane_send(lane, parts + 1, 1) : lane_send(lane, parts, 2);
    }
    return error;
}

/* `spare` holds a block that cannot go straight to or from the program's memory. */
static int serve_block(const struct remote *remote, struct lane *lane, const struct block_request *request,
                       uint8_t *spare)
{
    bool inward = request->action == BLOCK_STORE;
    if (request->size > BLOCK_LIMIT || !news_wait_for_count(remote, request->after))
        return -EPROTO;
    struct transfer *transfer = acquire(request->transfer, request->offset, request->size, inward);
    bool direct = transfer && is_contiguous(transfer);
    uint8_t *bytes = direct ? transfer->first + request->offset : spare;
    int error = inward ? lane_receive_all(lane, bytes, request->size) : 0;
    if (transfer && !direct && !error)
        transfer_move(transfer, request->offset, spare, request->size);
    if (!inward)
        error = answer(lane, transfer != NULL, bytes, transfer ? request->size : 0);
    if (transfer)
        release(transfer, request->size);
    stats_add(STAT_BYTES_RECEIVED, sizeof *request + (inward ? request->size : 0));
    return inward && !error ? answer(lane, transfer != NULL, NULL, 0) : error;
}

static struct bulk {
    const struct remote *remote;
    atomic_uint lanes; /* the threads that have taken an index */
    atomic_flag opened;
} bulks[LINK_MAX_SERVERS];

static void *bulk_main(void *argument)
{
    struct bulk *bulk = argument;
    struct lane *lane;
    uint8_t *spare = malloc(BLOCK_LIMIT);
    int error = spare ? link_open_lane(bulk->remote->link, LANE_FIRST_BULK + bulk->lanes++, &lane) : -ENOMEM;
    for (struct block_request request; !error && !(error = lane_receive_all(lane, &request, sizeof request));)
        error = serve_block(bulk->remote, lane, &request, spare);
    session_lose(bulk->remote, error);
    free(spare);
    return NULL;
}

static void open_lanes(const struct remote *remote)
{
    struct bulk *bulk = &bulks[remote->place];
    if (atomic_flag_test_and_set(&bulk->opened))
        return;
    bulk->remote = remote;
    int count = MIN(MAX(pace_processors(), FEWEST_LANES), LANE_MOST_BULK);
    for (int i = 0; i < count; i++) {
        int error = pace_start_thread("yonder-bulk", bulk_main, bulk);
        if (error && i == 0)
            session_lose(remote, error);
    }
}

uint64_t transfer_begin(const struct transfer *transfer, const struct remote *in_blocks)
{
    if (in_blocks)
        open_lanes(in_blocks);
    struct object *object = object_create(KIND_TRANSFER, NULL);
    if (!object)
        return 0;
    uint64_t name = object->entry.handle;
    struct transfer *own = &object->transfer;
    pthread_mutex_lock(&lock);
    *own = *transfer;
    own->name = name;
    own->remaining = transfer_size(transfer);
    own->next = moving;
    own->link = &moving;
    if (moving)
        moving->link = &own->next;
    moving = own;
    pthread_mutex_unlock(&lock);
    return name;
}
