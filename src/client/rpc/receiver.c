#include "client/rpc/receiver.h"

#include "base/pace.h"
#include "client/rpc/parking.h"
#include "client/state/object.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "link/inbox.h"

#include <errno.h>

enum { WAITER_SPIN_US = 2000, STAND_BACK_US = 1000, STAND_BACK_LONG_US = 5000 };

static message_handler *const *handlers;
static size_t handler_count;

void receiver_set_handlers(message_handler *const *table, size_t count)
{
    handlers = table;
    handler_count = count;
}

void receiver_expect(struct remote *remote, struct reply *reply)
{
    struct reply_queue *queue = &remote->replies;
    pthread_mutex_lock(&queue->lock);
    reply->tag = ++queue->last_tag;
    reply->next = queue->expected;
    queue->expected = reply;
    pthread_mutex_unlock(&queue->lock);
}

static struct reply *unlink_locked(struct reply_queue *queue, uint64_t tag)
{
    struct reply **slot = &queue->expected;
    while (*slot && (*slot)->tag != tag)
        slot = &(*slot)->next;
    struct reply *reply = *slot;
    if (reply)
        *slot = reply->next;
    return reply;
}

static bool take_reply(struct reply_queue *queue, const struct frame *frame)
{
    pthread_mutex_lock(&queue->lock);
    struct reply *reply = unlink_locked(queue, frame->subject);
    if (reply) {
        buffer_append(reply->outputs, frame + 1, frame->size);
        reply->result = reply->outputs->failed ? CUDA_ERROR_OUT_OF_MEMORY : (CUresult)frame->detail;
        reply->arrived = true;
    }
    pthread_mutex_unlock(&queue->lock);
    return reply != NULL;
}

static bool take(struct remote *remote, const struct frame *frame)
{
    if (frame->type == MESSAGE_REPLY)
        return take_reply(&remote->replies, frame);
    if (frame->type == MESSAGE_SENT) {
        remote->replies.held_for = frame->subject;
        return frame->subject != 0;
    }
    return frame->type < handler_count && handlers[frame->type] && handlers[frame->type](remote, frame);
}

/* Pairs with sleep_as_follower: either this sees the sleeper, or the sleeper sees what came before this. */
static void wake_sleepers(struct reply_queue *queue)
{
    if (!queue->sleepers)
        return;
    pthread_mutex_lock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

/* A MESSAGE_SENT counts as taken only once its transfer has ended, and nothing behind it is read until then. So
 * whatever tells the program that a stream has passed a download finds the bytes in place. The reader does not block
 * for that, since it may be the very thread that has to store them. */
static bool may_pass_hold(const struct reply_queue *queue)
{
    uint64_t transfer = queue->held_for;
    return transfer && !object_find((void *)transfer, KIND_TRANSFER);
}

static bool pass_hold(struct reply_queue *queue)
{
    if (!may_pass_hold(queue))
        return false;
    queue->held_for = 0;
    queue->taken++;
    wake_sleepers(queue);
    return true;
}

/* Takes one frame if there is one. */
static bool read_one(struct remote *remote)
{
    struct reply_queue *queue = &remote->replies;
    if (queue->held_for)
        return pass_hold(queue);
    int state = session.lost ? 0 : inbox_poll(&queue->inbox);
    /* A move shuts the old lane down once all that came on it has been taken. */
    if (state < 0 && queue->inbox.lane != remote->command) {
        queue->inbox.lane = remote->command;
        state = inbox_poll(&queue->inbox);
    }
    if (state > 0) {
        const struct frame *frame = inbox_take(&queue->inbox);
        stats_add(STAT_BYTES_RECEIVED, frame_extent(frame));
        state = take(remote, frame) ? 1 : -EPROTO;
        queue->taken += !queue->held_for;
    }
    if (state < 0)
        session_lose(remote, state);
    if (state)
        wake_sleepers(queue);
    return state > 0;
}

static bool begin_reading(struct reply_queue *queue)
{
    return !queue->reading && !atomic_exchange(&queue->reading, true);
}

/* Handles every frame that is already in the inbox before giving up the lane. The next reader may sleep on the lane,
 * and frames that have already been read from it would not wake that thread. */
static void end_reading(struct remote *remote)
{
    struct reply_queue *queue = &remote->replies;
    /* Pairs with receiver_resume: either it can begin reading, or this sees that the transfer has ended. */
    do {
        while ((queue->held_for || inbox_has_frame(&queue->inbox)) && read_one(remote))
            continue;
        queue->reading = false;
    } while (may_pass_hold(queue) && begin_reading(queue));
    wake_sleepers(queue);
}

static void poll_one(struct remote *remote)
{
    if (begin_reading(&remote->replies)) {
        read_one(remote);
        end_reading(remote);
    }
}

void receiver_resume(struct remote *remote)
{
    if (!may_pass_hold(&remote->replies))
        return;
    poll_one(remote);
    wake_sleepers(&remote->replies);
}

void receiver_poll(void)
{
    FOR_EACH_REMOTE (remote)
        poll_one(remote);
}

static void sleep_as_follower(struct reply_queue *queue, bool (*done)(void *), void *argument)
{
    pthread_mutex_lock(&queue->lock);
    queue->sleepers++;
    if (queue->reading && !session.lost && !done(argument))
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->sleepers--;
    pthread_mutex_unlock(&queue->lock);
}

/* The limit is for a transfer that ends some other way than by its last block, and for the loss of the session. */
static void sleep_while_held(struct reply_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->sleepers++;
    if (!may_pass_hold(queue))
        pace_wait(&queue->changed, &queue->lock, STAND_BACK_LONG_US);
    queue->sleepers--;
    pthread_mutex_unlock(&queue->lock);
}

bool receiver_wait(struct remote *remote, bool (*done)(void *argument), void *argument)
{
    struct reply_queue *queue = &remote->replies;
    if (done(argument))
        return true;
    queue->waiters++;
    queue->waits_begun++;
    parking_enter();
    int64_t since = pace_now_us();
    bool leads = false;
    while (!done(argument) && !session.lost) {
        if (!leads && (leads = begin_reading(queue)))
            continue;
        if (leads && read_one(remote)) {
            since = queue->held_for ? pace_now_us() : since; /* the last blocks are near */
            continue;
        }
        if (pace_spin(since, WAITER_SPIN_US))
            continue;
        if (leads && queue->held_for)
            sleep_while_held(queue);
        else if (leads)
            lane_wait(remote->command, -1);
        else
            sleep_as_follower(queue, done, argument);
    }
    if (leads)
        end_reading(remote);
    queue->waiters--;
    parking_leave();
    return done(argument);
}

static bool has_arrived(void *reply)
{
    return ((struct reply *)reply)->arrived;
}

CUresult receiver_await(struct remote *remote, struct reply *reply)
{
    struct reply_queue *queue = &remote->replies;
    if (receiver_wait(remote, has_arrived, reply))
        return reply->result;
    pthread_mutex_lock(&queue->lock);
    unlink_locked(queue, reply->tag);
    pthread_mutex_unlock(&queue->lock);
    return SESSION_LOST;
}

struct count_goal {
    const struct reply_queue *queue;
    uint64_t count;
};

static bool count_is_reached(void *argument)
{
    const struct count_goal *goal = argument;
    return goal->queue->taken >= goal->count;
}

bool receiver_wait_for_count(struct remote *remote, uint64_t count)
{
    return receiver_wait(remote, count_is_reached, &(struct count_goal){&remote->replies, count});
}

/* While the program waits often, its own threads read the lane. This thread then naps instead of sleeping on the lane,
 * where every reply would wake it for nothing. */
static void *reader_main(void *argument)
{
    struct remote *remote = argument;
    struct reply_queue *queue = &remote->replies;
    for (uint64_t seen = 0; !session.lost;) {
        uint64_t begun = queue->waits_begun;
        if (queue->waiters || begun != seen || queue->held_for) {
            pace_sleep(begun != seen || !queue->waiters ? STAND_BACK_US : STAND_BACK_LONG_US);
            seen = begun;
        } else {
            lane_wait(remote->command, -1);
        }
        if (!queue->waiters)
            poll_one(remote);
    }
    return NULL;
}

int receiver_start(struct remote *remote)
{
    return pace_start_thread("yonder-receive", reader_main, remote);
}
