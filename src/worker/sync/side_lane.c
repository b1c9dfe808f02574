#include "worker/sync/side_lane.h"

#include "base/pace.h"
#include "link/inbox.h"
#include "worker/core/outbox.h"
#include "worker/sync/gate.h"
#include "worker/transfer/coherence.h"

#include <errno.h>

enum { SPIN_US = 2000, RETRY_US = 20, KEEP_SIZE = 8 << 20 };

static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct inbox inbox;
/* Frames that could not be applied yet, because another thread holds the mirror. That thread may be blocked in sending
 * to a client which holds its own mirror and is blocked in sending to us. Waiting for the mirror would then deadlock,
 * so the lane is always read. */
static struct buffer backlog;

/* Held to change the two counters, so that no waiter misses `changed`. Taken after `reading`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic uint64_t updates;
static _Atomic uint32_t returned;

static bool apply(const struct frame *frame)
{
    if (frame->type == SIDE_MIRROR &&
        !coherence_try_apply((const void *)(frame + 1), frame->size / sizeof(struct mirror_line)))
        return false;
    pthread_mutex_lock(&lock);
    if (frame->type == SIDE_MIRROR)
        updates++;
    else if (frame->type == SIDE_RETURNED)
        returned = frame->subject;
    else if (frame->type == SIDE_GATE)
        gate_open(frame->subject);
    else
        outbox_exit(-EPROTO);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return true;
}

static void read_locked(void)
{
    for (size_t done = 0;;) {
        while (done < backlog.size && apply((struct frame *)(backlog.bytes + done)))
            done += frame_extent((struct frame *)(backlog.bytes + done));
        if (done == backlog.size) {
            buffer_reset(&backlog, KEEP_SIZE);
            done = 0;
        }
        int state = inbox_poll(&inbox);
        if (state < 0 || backlog.failed)
            outbox_exit(state < 0 ? state : -ENOMEM);
        const struct frame *frame = state ? inbox_take(&inbox) : NULL;
        if (frame && (backlog.size || !apply(frame)))
            buffer_append(&backlog, frame, frame_extent(frame));
        else if (!frame && backlog.size)
            lane_wait(inbox.lane, RETRY_US);
        else if (!frame)
            return;
    }
}

static void *side_main(void *lane)
{
    for (;;) {
        pthread_mutex_lock(&reading);
        inbox.lane = lane;
        read_locked();
        pthread_mutex_unlock(&reading);
        lane_wait(lane, -1);
    }
    return NULL;
}

int side_lane_start(struct lane *lane)
{
    return pace_start_thread("side", side_main, lane);
}

static void await(bool (*done)(uint64_t goal), uint64_t goal)
{
    for (int64_t since = pace_now_us(); !done(goal) && pace_spin(since, SPIN_US);) {
        if (pthread_mutex_trylock(&reading) != 0)
            continue;
        if (inbox.lane)
            read_locked();
        pthread_mutex_unlock(&reading);
    }
    pthread_mutex_lock(&lock);
    while (!done(goal))
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

/* The client runs host functions in the order of their tickets. */
static bool has_returned(uint64_t ticket)
{
    return (int32_t)(returned - (uint32_t)ticket) >= 0;
}

void side_lane_await_return(uint32_t ticket)
{
    await(has_returned, ticket);
}

static bool is_updated(uint64_t count)
{
    return updates >= count;
}

void side_lane_await_updates(uint64_t count)
{
    await(is_updated, count);
}
