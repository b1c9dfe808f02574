#include "client/move.h"

#include "base/log.h"
#include "client/multi/pairs.h"
#include "client/multi/rescue.h"
#include "client/rpc/sender.h"
#include "client/state/session.h"
#include "link/move.h"

enum { POLL_US = 100 };

struct mover {
    struct remote *remote;
    struct inbox inbox;
    struct lane *lanes[LANE_SIDE + 1]; /* of the remote's next link */
    bool holds_calls, holds_side;
    bool is_away, next_is_away; /* of the present link and the next; see wire/roaming.h */
};

static void release(struct mover *mover)
{
    struct remote *remote = mover->remote;
    if (mover->holds_side)
        pthread_mutex_unlock(&remote->side_lock);
    if (mover->holds_calls) {
        sender_set_away(remote, mover->is_away);
        sender_release(remote);
        pthread_rwlock_unlock(&remote->staying);
    }
    mover->holds_calls = mover->holds_side = false;
}

static void cancel(struct mover *mover)
{
    release(mover);
    link_destroy(atomic_exchange(&mover->remote->next_link, NULL));
}

static void prepare(struct mover *mover, const struct frame *frame)
{
    struct remote *remote = mover->remote;
    cancel(mover);
    struct link *link = NULL;
    const struct move_target *target = (const struct move_target *)(frame + 1);
    if (frame->size == sizeof *target)
        link_follow(remote->link, target, LANE_SIDE + 1, mover->lanes, &link);
    mover->next_is_away = link && target->is_away;
    remote->next_link = link;
    move_signal(mover->inbox.lane, MOVE_PREPARE, frame->subject, link != NULL);
}

static void hold_calls(struct mover *mover, uint64_t attempt)
{
    release(mover);
    pthread_rwlock_wrlock(&mover->remote->staying);
    sender_set_away(mover->remote, mover->is_away || mover->next_is_away);
    sender_hold(mover->remote, attempt);
    mover->holds_calls = true;
}

/* Other threads take in the messages, and their handlers may use the side lane. If the worker gives up meanwhile, or
 * the target has gone, there is no marker. */
static void hold_side(struct mover *mover, uint64_t attempt, uint64_t count)
{
    struct remote *remote = mover->remote;
    for (; remote->replies.taken < count; pace_sleep(POLL_US))
        if (inbox_poll(&mover->inbox))
            return;
    if (!mover->holds_calls || mover->holds_side || !remote->next_link || link_is_lost(remote->next_link))
        return;
    pthread_mutex_lock(&remote->side_lock);
    mover->holds_side = true;
    move_signal(remote->side, SIDE_PAUSE, attempt, 0);
}

/* Threads that wait on the old lanes wake with an error, and find the new ones. They may be slow to do so, so the old
 * link is freed only by the next move, whose standstill they have all taken part in. */
static void change_over(struct mover *mover)
{
    struct remote *remote = mover->remote;
    struct link *old = remote->link;
    mover->is_away = mover->next_is_away;
    sender_set_away(remote, mover->is_away); /* before the new worker can start the next mover */
    remote->command = mover->lanes[LANE_COMMAND];
    remote->side = mover->lanes[LANE_SIDE];
    remote->link = atomic_exchange(&remote->next_link, NULL);
    log_info("moved from %s to %s.", link_server_name(old), link_server_name(remote->link));
    pairs_note_moved(remote);
    link_retire(old);
    struct link *older = atomic_exchange(&remote->last_link, old);
    release(mover);
    rescue_after_move(remote);
    link_destroy(older);
}

/* After a kernel's fault, for one, no move can succeed, and the program must get its error. */
static void stop_waiting_for_home(struct mover *mover)
{
    log_warn("this program cannot go back to its GPU, so the CPU device now answers all its calls.");
    mover->is_away = false;
    sender_set_away(mover->remote, false);
}

/* Returns whether the process is still with this worker. */
static bool obey(struct mover *mover, const struct frame *frame)
{
    switch (frame->type) {
    case MOVE_PREPARE:
        prepare(mover, frame);
        return true;
    case MOVE_HOLD_CALLS:
        hold_calls(mover, frame->subject);
        return true;
    case MOVE_HOLD_SIDE:
        hold_side(mover, frame->subject, frame->detail);
        return true;
    case MOVE_RELEASE:
        release(mover);
        return true;
    case MOVE_SWITCH:
        if (!mover->holds_side)
            break;
        change_over(mover);
        return false;
    case MOVE_CANCEL:
        if (frame->detail && mover->is_away)
            stop_waiting_for_home(mover);
        break;
    default:
        break;
    }
    cancel(mover);
    return true;
}

static void *mover_main(void *remote)
{
    struct mover mover = {.remote = remote, .is_away = ((struct remote *)remote)->calls.is_away};
    while (!session_ready && !session.lost)
        pace_sleep(POLL_US);
    int state = link_open_lane(mover.remote->link, LANE_MOVE, &mover.inbox.lane);
    while (state >= 0 && (state = inbox_poll(&mover.inbox)) >= 0) {
        if (state == 0)
            lane_wait(mover.inbox.lane, -1);
        else if (!obey(&mover, inbox_take(&mover.inbox)))
            break;
    }
    if (state < 0)
        cancel(&mover);
    buffer_reset(&mover.inbox.held, 0);
    return NULL;
}

void move_start(struct remote *remote)
{
    int error = pace_start_thread("yonder-move", mover_main, remote);
    if (error)
        log_warn("this program cannot be moved, since it cannot start a thread: %s.", strerror(-error));
}
