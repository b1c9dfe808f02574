#include "worker/sync/side_lane.h"

#include "account/roam.h"
#include "base/pace.h"
#include "link/inbox.h"
#include "wire/roaming.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/mirror/coherence.h"
#include "worker/sync/gate.h"
#include "worker/transfer/direct_blocks.h"
#include "worker/transfer/direct_lanes.h"
#include "worker/transfer/ring.h"

#include <errno.h>

enum { SPIN_US = 2000, KEEP_SIZE = 8 << 20 };

static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER; /* guards the inbox */
static struct inbox inbox;

/* Storing mirrored memory may wait for a thread that sends, to a client that is itself waiting to send. So the lane is
 * read whatever happens, and such frames are queued, together with all that follow them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER, queued = PTHREAD_COND_INITIALIZER;
static struct buffer queue;
static bool draining;    /* a thread is taking in frames that it took from the queue */
static atomic_int eager; /* threads that poll the queue, so that none need be woken for it */
static _Atomic uint64_t updates, paused;
static _Atomic uint32_t returned;

static bool is_about_memory(const struct frame *frame)
{
    return frame->type == SIDE_MIRROR || frame->type == SIDE_LOAD_BLOCKS || frame->type == SIDE_DROP_BLOCKS;
}

static void ask_for_home(uint64_t opcode)
{
    char reason[100];
    roaming_describe_need(opcode, reason, sizeof reason);
    account_ask_for_home(reason);
}

/* Returns false if the frame is not about direct copies, or is malformed. */
static bool take_direct(const struct frame *frame)
{
    if (frame->type == SIDE_FORWARD && frame->subject < LINK_MAX_SERVERS) {
        direct_lanes_start();
        return direct_blocks_hear_whole(frame->subject, frame + 1, frame->size);
    }
    if (frame->type == SIDE_REPEAT && frame->subject < LINK_MAX_SERVERS)
        direct_blocks_repeat(frame->subject);
    else if (frame->type == SIDE_ABANDON && frame->subject)
        direct_blocks_abandon(frame->subject);
    else
        return false;
    return true;
}

static void finish_locked(const struct frame *frame)
{
    if (frame->type == SIDE_MIRROR)
        updates++;
    else if (frame->type == SIDE_RETURNED)
        returned = frame->subject;
    else if (frame->type == SIDE_GATE)
        gate_open(frame->subject);
    else if (frame->type == SIDE_REVOKE)
        ring_revoke(frame->subject);
    else if (frame->type == SIDE_PAUSE)
        paused = frame->subject;
    else if (frame->type == SIDE_NEEDS_HOME)
        ask_for_home(frame->subject);
    else if (!is_about_memory(frame) && !take_direct(frame))
        outbox_exit(-EPROTO);
    pthread_cond_broadcast(&changed);
}

/* Takes in the queued frames, unless another thread is doing so. Releases the lock meanwhile. */
static void drain_locked(void)
{
    static struct buffer taken;
    while (queue.size && !draining) {
        struct buffer empty = taken;
        taken = queue;
        queue = empty;
        draining = true;
        for (size_t at = 0; at < taken.size;) {
            const struct frame *frame = (const struct frame *)(taken.bytes + at);
            pthread_mutex_unlock(&lock);
            if (is_about_memory(frame))
                coherence_take(frame);
            pthread_mutex_lock(&lock);
            finish_locked(frame);
            at += frame_extent(frame);
        }
        buffer_reset(&taken, KEEP_SIZE);
        draining = false;
    }
}

static void *update_main(void *unused)
{
    context_prepare_thread();
    pthread_mutex_lock(&lock);
    for (;;) {
        drain_locked();
        pthread_cond_wait(&queued, &lock);
    }
    return unused;
}

static void take(const struct frame *frame)
{
    static bool started;
    pthread_mutex_lock(&lock);
    if (is_about_memory(frame) || queue.size || draining) {
        buffer_append(&queue, frame, frame_extent(frame));
        int error = queue.failed ? -ENOMEM : started ? 0 : pace_start_thread("updates", update_main, NULL);
        if (error)
            outbox_exit(error);
        started = true;
        if (!eager)
            pthread_cond_signal(&queued);
    } else {
        finish_locked(frame);
    }
    pthread_mutex_unlock(&lock);
}

static void read_locked(void)
{
    for (int state; (state = inbox_poll(&inbox));) {
        if (state < 0)
            outbox_exit(state);
        take(inbox_take(&inbox));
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

static atomic_bool is_open;

int side_lane_start(struct lane *lane)
{
    is_open = true;
    return pace_start_thread("side", side_main, lane);
}

/* `may_drain` is false for a thread that the driver has called back, since that must not call the driver. */
static void await(bool (*done)(uint64_t goal), uint64_t goal, bool may_drain)
{
    eager += may_drain;
    for (int64_t since = pace_now_us(); !done(goal) && pace_spin(since, SPIN_US);) {
        if (pthread_mutex_trylock(&reading) == 0) {
            if (inbox.lane)
                read_locked();
            pthread_mutex_unlock(&reading);
        }
        if (may_drain && pthread_mutex_trylock(&lock) == 0) {
            drain_locked();
            pthread_mutex_unlock(&lock);
        }
    }
    pthread_mutex_lock(&lock);
    eager -= may_drain;
    if (queue.size)
        pthread_cond_signal(&queued);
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
    await(has_returned, ticket, false);
}

static bool is_updated(uint64_t count)
{
    return updates >= count;
}

void side_lane_await_updates(uint64_t count)
{
    await(is_updated, count, true);
}

bool side_lane_is_open(void)
{
    return is_open;
}

bool side_lane_is_paused(uint64_t attempt)
{
    return paused == attempt;
}

uint64_t side_lane_updates(void)
{
    return updates;
}

void side_lane_take_over(uint64_t earlier_updates)
{
    updates = earlier_updates;
}
