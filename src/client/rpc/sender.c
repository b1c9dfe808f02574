#include "client/rpc/sender.h"

#include "base/pace.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "wire/frame.h"

#include <errno.h>

enum { QUEUE_LIMIT = 2 << 20, KEEP_SIZE = 4 * QUEUE_LIMIT, SENDER_SPIN_US = 2000, GATHER_US = 2 };

static void send_locked(struct remote *remote)
{
    struct send_queue *queue = &remote->calls;
    pthread_mutex_lock(&queue->appending);
    struct buffer full = queue->filling;
    queue->filling = queue->in_flight;
    queue->in_flight = full;
    queue->pending = false;
    pthread_mutex_unlock(&queue->appending);

    int error = full.failed ? -ENOMEM : 0;
    if (full.size && !error)
        error = lane_send(remote->command, &(struct iovec){full.bytes, full.size}, 1);
    if (error)
        session_lose(remote, error);
    stats_add(STAT_BYTES_SENT, full.size);
    buffer_reset(&queue->in_flight, KEEP_SIZE);
}

static void send_all(struct remote *remote)
{
    pthread_mutex_lock(&remote->calls.sending);
    send_locked(remote);
    pthread_mutex_unlock(&remote->calls.sending);
}

static void *sender_main(void *argument)
{
    struct remote *remote = argument;
    struct send_queue *queue = &remote->calls;
    while (!session.lost) {
        int64_t idle_since = pace_now_us();
        while (!queue->pending && pace_spin(idle_since, SENDER_SPIN_US))
            continue;
        if (!queue->pending) {
            /* Pairs with wake_sender: either it sees `asleep`, or this sees `pending`. */
            queue->asleep = true;
            if (!queue->pending || !atomic_exchange(&queue->asleep, false))
                while (sem_wait(&queue->alarm) < 0)
                    continue;
        }
        /* Pause briefly: the program often waits right after posting, and its thread then sends both calls at once. */
        for (int64_t since = pace_now_us(); queue->pending && pace_spin(since, GATHER_US);)
            continue;
        if (queue->pending)
            send_all(remote);
    }
    return NULL;
}

static void wake_sender(struct send_queue *queue)
{
    if (!queue->pending)
        queue->pending = true;
    if (queue->asleep && atomic_exchange(&queue->asleep, false))
        sem_post(&queue->alarm);
}

int sender_start(struct remote *remote)
{

    return pace_start_thread("yonder-send", sender_main, remote);
}

static void append_and_unlock(struct remote *remote, const void *frame, size_t size, enum send_urgency urgency)
{
    struct send_queue *queue = &remote->calls;
    buffer_append(&queue->filling, frame, size);
    queue->work += (wire_calls[((const struct frame *)frame)->type].flags & CALL_WORK) != 0;
    bool full = queue->filling.size >= QUEUE_LIMIT;
    pthread_mutex_unlock(&queue->appending);

    if (full || !session_ready) {
        send_all(remote);
    } else if (urgency == SEND_NOW && pthread_mutex_trylock(&queue->sending) == 0) {
        send_locked(remote);
        pthread_mutex_unlock(&queue->sending);
    } else if (urgency != SEND_LATER) {
        wake_sender(queue);
    }
}

void sender_append(struct remote *remote, const void *frame, size_t size, enum send_urgency urgency)
{
    pthread_mutex_lock(&remote->calls.appending);
    append_and_unlock(remote, frame, size, urgency);
}

bool sender_append_at_home(struct remote *remote, const void *frame, size_t size, enum send_urgency urgency)
{
    pthread_mutex_lock(&remote->calls.appending);
    bool is_at_home = !remote->calls.is_away;
    if (is_at_home)
        append_and_unlock(remote, frame, size, urgency);
    else
        pthread_mutex_unlock(&remote->calls.appending);
    return is_at_home;
}

void sender_set_away(struct remote *remote, bool is_away)
{
    pthread_mutex_lock(&remote->calls.appending);
    remote->calls.is_away = is_away;
    pthread_mutex_unlock(&remote->calls.appending);
}

bool sender_append_after(struct remote *remote, const void *frame, size_t size, uint64_t work)
{
    struct send_queue *queue = &remote->calls;
    pthread_mutex_lock(&queue->appending);
    bool follows = queue->work == work && session_ready;
    if (follows)
        buffer_append(&queue->filling, frame, size);
    pthread_mutex_unlock(&queue->appending);
    if (follows)
        wake_sender(queue);
    return follows;
}

void sender_hold(struct remote *remote, uint64_t attempt)
{
    struct {
        struct frame frame;
        uint64_t attempt;
    } marker = {{.size = sizeof attempt, .type = OP_ydPause}, attempt};
    pthread_mutex_lock(&remote->calls.sending);
    send_locked(remote);
    lane_send_bytes(remote->command, &marker, sizeof marker);
}

void sender_release(struct remote *remote)
{
    pthread_mutex_unlock(&remote->calls.sending);
}

void sender_send_aside(struct remote *remote, unsigned type, uint64_t subject, const void *bytes, size_t size)
{
    struct frame frame = {.size = size, .type = type, .subject = subject};
    size_t padding = frame_extent(&frame) - sizeof frame - size;
    const struct iovec parts[] = {{&frame, sizeof frame}, {(void *)bytes, size}, {(char[FRAME_ALIGNMENT]){0}, padding}};
    pthread_mutex_lock(&remote->side_lock);
    int error = lane_send(remote->side, parts, padding ? 3 : size ? 2 : 1);
    pthread_mutex_unlock(&remote->side_lock);
    stats_add(STAT_BYTES_SENT, frame_extent(&frame));
    if (error)
        session_lose(remote, error);
}
