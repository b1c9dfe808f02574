#include "client/memory/transfer.h"

#include "base/pace.h"
#include "client/rpc/parking.h"
#include "client/rpc/receiver.h"
#include "client/state/object.h"
#include "client/state/session.h"

#include <sys/param.h>

enum { AWAIT_US = 100 };

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards every transfer, and what follows */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct transfer *moving;

void transfer_move(const struct transfer *transfer, size_t offset, void *packed, size_t size)
{
    size_t width = transfer_is_contiguous(transfer) ? transfer_size(transfer) : transfer->width;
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

/* ---- Beginning and end */

static struct transfer *find_locked(uint64_t handle)
{
    return transfer_state(object_find((void *)handle, KIND_TRANSFER));
}

static void end_if_done_locked(struct transfer *transfer)
{
    if (transfer->remaining || transfer->users)
        return;
    if (transfer->next)
        transfer->next->link = transfer->link;
    *transfer->link = transfer->next;
    object_destroy((void *)transfer->handle);
    pthread_cond_broadcast(&changed);
}

struct transfer *transfer_acquire(uint64_t handle, size_t offset, size_t size, bool inward)
{
    pthread_mutex_lock(&lock);
    struct transfer *transfer = find_locked(handle);
    if (transfer && transfer->inward == inward && size <= transfer->remaining &&
        offset <= transfer_size(transfer) - size)
        transfer->users++;
    else
        transfer = NULL;
    pthread_mutex_unlock(&lock);
    return transfer;
}

void transfer_release(struct transfer *transfer, size_t moved)
{
    pthread_mutex_lock(&lock);
    transfer->users--;
    transfer->remaining -= MIN(moved, transfer->remaining);
    end_if_done_locked(transfer);
    pthread_mutex_unlock(&lock);
}

static void cancel_locked(struct transfer *transfer)
{
    uint64_t handle = transfer->handle;
    if (transfer->cancelled && transfer->remaining)
        *transfer->cancelled = true;
    transfer->remaining = 0;
    end_if_done_locked(transfer);
    while (find_locked(handle))
        pthread_cond_wait(&changed, &lock);
}

void transfer_cancel(uint64_t handle)
{
    pthread_mutex_lock(&lock);
    struct transfer *transfer = find_locked(handle);
    if (transfer)
        cancel_locked(transfer);
    pthread_mutex_unlock(&lock);
}

static int find_ended_locked(const uint64_t *handles, int count)
{
    for (int i = 0; i < count; i++)
        if (!find_locked(handles[i]))
            return i;
    return -1;
}

int transfer_await_any(const uint64_t *handles, int count, int64_t timeout_us)
{
    int64_t deadline = pace_now_us() + timeout_us;
    int index;
    parking_enter();
    pthread_mutex_lock(&lock);
    while ((index = find_ended_locked(handles, count)) < 0 && (timeout_us = deadline - pace_now_us()) > 0)
        pace_wait(&changed, &lock, timeout_us);
    pthread_mutex_unlock(&lock);
    parking_leave();
    return index;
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

/* Blocks arrive on the bulk lanes, with no message to wait for, so this polls. */
void transfer_await_inward(struct span span)
{
    while (transfer_is_inward(span) && !session.lost) {
        receiver_poll();
        pace_sleep(AWAIT_US);
    }
}

bool transfer_deliver(uint64_t handle, const void *bytes, size_t size)
{
    struct transfer *transfer = transfer_acquire(handle, 0, size, true);
    if (!transfer)
        return true; /* cancelled */
    bool whole = size == transfer_size(transfer);
    if (whole)
        transfer_move(transfer, 0, (void *)bytes, size);
    transfer_release(transfer, size);
    return whole;
}

uint64_t transfer_begin(const struct transfer *transfer)
{
    struct object *object = object_create(KIND_TRANSFER, NULL);
    if (!object)
        return 0;
    uint64_t handle = object->entry.handle;
    struct transfer *own = transfer_state(object);
    pthread_mutex_lock(&lock);
    *own = *transfer;
    own->handle = handle;
    own->remaining = transfer_size(transfer);
    own->next = moving;
    own->link = &moving;
    if (moving)
        moving->link = &own->next;
    moving = own;
    pthread_mutex_unlock(&lock);
    return handle;
}
