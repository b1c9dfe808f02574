#include "client/news.h"

#include "base/pace.h"
#include "client/answers.h"
#include "client/callback.h"
#include "client/coherence.h"
#include "client/context.h"
#include "client/progress.h"
#include "client/stats.h"
#include "client/transfer.h"
#include "link/inbox.h"

#include <errno.h>
#include <stdio.h>

enum { WAITER_SPIN_US = 2000, STAND_BACK_US = 1000, STAND_BACK_LONG_US = 5000 };

static struct desk {
    const struct remote *remote;
    struct inbox inbox;  /* belongs to whoever has set `reading` */
    atomic_bool reading; /* a role and not a lock: nobody blocks on it */
    _Atomic uint64_t taken, waits_begun;
    atomic_int waiters, sleepers;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    struct reply *expected;
    uint64_t last_tag;
} desks[LINK_MAX_SERVERS];

static _Atomic uint64_t hints;

void news_init(const struct remote *remote)
{
    desks[remote->place] = (struct desk){
        .remote = remote,
        .inbox.lane = remote->command,
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .changed = PTHREAD_COND_INITIALIZER,
    };
}

uint64_t news_hints(void)
{
    /* What the device writes to shared memory comes with no news. */
    return range_census.shared && range_census.certain ? ++hints : hints;
}

void news_expect(const struct remote *remote, struct reply *reply)
{
    struct desk *desk = &desks[remote->place];
    pthread_mutex_lock(&desk->lock);
    reply->tag = ++desk->last_tag;
    reply->next = desk->expected;
    desk->expected = reply;
    pthread_mutex_unlock(&desk->lock);
}

static struct reply *unlink_locked(struct desk *desk, uint64_t tag)
{
    struct reply **place = &desk->expected;
    while (*place && (*place)->tag != tag)
        place = &(*place)->next;
    struct reply *reply = *place;
    if (reply)
        *place = reply->next;
    return reply;
}

static bool take_reply(struct desk *desk, const struct frame *frame)
{
    pthread_mutex_lock(&desk->lock);
    struct reply *reply = unlink_locked(desk, frame->subject);
    if (reply) {
        buffer_append(reply->outputs, frame + 1, frame->size);
        reply->result = reply->outputs->failed ? CUDA_ERROR_OUT_OF_MEMORY : (CUresult)frame->detail;
        reply->arrived = true;
    }
    pthread_mutex_unlock(&desk->lock);
    return reply != NULL;
}

static bool take(struct desk *desk, const struct frame *frame)
{
    switch (frame->type) {
    case NEWS_REPLY:
        return take_reply(desk, frame);
    case NEWS_FAILED:
        context_note_failure((CUcontext)frame->subject, frame->detail >> 32, (CUresult)(uint32_t)frame->detail);
        return true;
    case NEWS_FORGET:
        object_destroy((void *)frame->subject);
        return true;
    case NEWS_EVENT_DONE:
        progress_event_done((CUevent)frame->subject, frame->detail);
        return true;
    case NEWS_STREAM_DONE:
        progress_stream_done(frame->subject, frame->detail);
        return true;
    case NEWS_DATA:
        return transfer_deliver(frame->subject, frame + 1, frame->size);
    case NEWS_CANCELLED:
        transfer_cancel(frame->subject);
        return true;
    case NEWS_MIRROR:
        hints++;
        coherence_apply(desk->remote, frame + 1, frame->size);
        return true;
    case NEWS_CALLBACK:
        hints++;
        return callback_enqueue(desk->remote, frame->subject, frame->detail, (CUresult)(frame->detail >> 32));
    case NEWS_OUTPUT:
        fwrite(frame + 1, 1, frame->size, frame->subject == 1 ? stdout : stderr);
        return true;
    default:
        return false;
    }
}

/* Pairs with sleep_as_follower: either this sees the sleeper, or the sleeper sees what came before this. */
static void wake_sleepers(struct desk *desk)
{
    if (!desk->sleepers)
        return;
    pthread_mutex_lock(&desk->lock);
    pthread_cond_broadcast(&desk->changed);
    pthread_mutex_unlock(&desk->lock);
}

/* Takes one frame if there is one. */
static bool read_one(struct desk *desk)
{
    int state = session.lost ? 0 : inbox_poll(&desk->inbox);
    if (state > 0) {
        const struct frame *frame = inbox_take(&desk->inbox);
        stats_add(STAT_BYTES_RECEIVED, frame_extent(frame));
        state = take(desk, frame) ? 1 : -EPROTO;
        desk->taken++;
    }
    if (state < 0)
        session_lose(desk->remote, state);
    if (state)
        wake_sleepers(desk);
    return state > 0;
}

static bool begin_reading(struct desk *desk)
{
    return !desk->reading && !atomic_exchange(&desk->reading, true);
}

/* Frames left in the inbox would not wake a thread that sleeps on the lane, so none are left. */
static void end_reading(struct desk *desk)
{
    while (inbox_has_frame(&desk->inbox) && read_one(desk))
        continue;
    desk->reading = false;
    wake_sleepers(desk);
}

static void poll_desk(struct desk *desk)
{
    if (begin_reading(desk)) {
        read_one(desk);
        end_reading(desk);
    }
}

void news_poll(void)
{
    FOR_EACH_REMOTE (remote)
        poll_desk(&desks[remote->place]);
}

static void sleep_as_follower(struct desk *desk, bool (*done)(void *), void *argument)
{
    pthread_mutex_lock(&desk->lock);
    desk->sleepers++;
    if (desk->reading && !session.lost && !done(argument))
        pthread_cond_wait(&desk->changed, &desk->lock);
    desk->sleepers--;
    pthread_mutex_unlock(&desk->lock);
}

bool news_wait(const struct remote *remote, bool (*done)(void *argument), void *argument)
{
    struct desk *desk = &desks[remote->place];
    if (done(argument))
        return true;
    desk->waiters++;
    desk->waits_begun++;
    int64_t since = pace_now_us();
    bool leads = false;
    while (!done(argument) && !session.lost) {
        if (!leads && (leads = begin_reading(desk)))
            continue;
        if ((leads && read_one(desk)) || pace_spin(since, WAITER_SPIN_US))
            continue;
        if (leads)
            lane_wait(desk->remote->command, -1);
        else
            sleep_as_follower(desk, done, argument);
    }
    if (leads)
        end_reading(desk);
    desk->waiters--;
    return done(argument);
}

static bool has_arrived(void *reply)
{
    return ((struct reply *)reply)->arrived;
}

CUresult news_await(const struct remote *remote, struct reply *reply)
{
    struct desk *desk = &desks[remote->place];
    if (news_wait(remote, has_arrived, reply))
        return reply->result;
    pthread_mutex_lock(&desk->lock);
    unlink_locked(desk, reply->tag);
    pthread_mutex_unlock(&desk->lock);
    return SESSION_LOST;
}

struct count_goal {
    const struct desk *desk;
    uint64_t count;
};

static bool count_is_reached(void *argument)
{
    const struct count_goal *goal = argument;
    return goal->desk->taken >= goal->count;
}

bool news_wait_for_count(const struct remote *remote, uint64_t count)
{
    return news_wait(remote, count_is_reached, &(struct count_goal){&desks[remote->place], count});
}

/* While the program waits often, it reads for itself, and a sleeper on the lane would only be woken in vain. */
static void *reader_main(void *argument)
{
    struct desk *desk = argument;
    for (uint64_t seen = 0; !session.lost;) {
        uint64_t begun = desk->waits_begun;
        if (desk->waiters || begun != seen) {
            pace_sleep(begun != seen ? STAND_BACK_US : STAND_BACK_LONG_US);
            seen = begun;
        } else {
            lane_wait(desk->remote->command, -1);
        }
        if (!desk->waiters)
            poll_desk(desk);
    }
    return NULL;
}

int news_start(const struct remote *remote)
{
    return pace_start_thread("yonder-news", reader_main, &desks[remote->place]);
}
