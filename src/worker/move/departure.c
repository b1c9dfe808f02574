#include "worker/move/departure.h"

#include "account/roam.h"
#include "base/deadline.h"
#include "link/core/net.h"
#include "link/inbox.h"
#include "worker/checkpoint/checkpoint.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/core/space.h"
#include "worker/journal/recorder.h"
#include "worker/move/round.h"
#include "worker/move/standstill.h"
#include "worker/sync/side_lane.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum { POLL_US = 1000, LEAVING_US = 50000, CLIENT_PATIENCE_US = 10000000 };

static pthread_mutex_t moving = PTHREAD_MUTEX_INITIALIZER; /* held for a whole move; guards the inbox */
static struct inbox inbox;
static struct lane *_Atomic move_lane;

void departure_take_lane(struct lane *lane)
{
    move_lane = lane;
}

static bool is_cancelled(const struct departure *departure)
{
    return poll(&(struct pollfd){.fd = departure->channel, .events = POLLRDHUP}, 1, 0) > 0;
}

static bool await_lane(struct departure *departure, int64_t deadline)
{
    static bool asked;
    for (; !move_lane && deadline_left(deadline) > 0 && !is_cancelled(departure); pace_sleep(POLL_US)) {
        if (asked || !side_lane_is_open())
            continue;
        outbox_put(MESSAGE_MOVE, 0, 0, NULL, 0);
        outbox_flush();
        asked = true;
    }
    inbox.lane = departure->client = move_lane;
    return move_lane || round_fail(departure, asked ? "it does not answer" : "it has not finished cuInit");
}

/* An answer to an earlier move may come first. */
static bool prepare_client(struct departure *departure, const struct move_target *target, int64_t deadline)
{
    static uint64_t attempts;
    struct frame frame = {.size = sizeof *target, .type = MOVE_PREPARE, .subject = ++attempts};
    int state =
        lane_send(departure->client, (struct iovec[]){{&frame, sizeof frame}, {(void *)target, sizeof *target}}, 2);
    while (state >= 0 && deadline_left(deadline) > 0 && !is_cancelled(departure)) {
        const struct frame *answer = (state = inbox_poll(&inbox)) > 0 ? inbox_take(&inbox) : NULL;
        if (answer && answer->subject == attempts)
            return answer->detail ||
                   round_fail(departure, "it cannot reach the target, and its standard error says why");
        if (!answer)
            lane_wait(departure->client, POLL_US);
    }
    return round_fail(departure, "it does not answer");
}

/* The target learns from the peer lane that it is one, so that lane comes before the client's. */
static bool begin(struct departure *departure)
{
    const struct move_report greeting = {.outcome = MOVE_DONE, .server_index = space_server_index()};
    send(departure->channel, &greeting, sizeof greeting, MSG_NOSIGNAL);
    struct move_target target;
    int fd = net_receive_descriptor(departure->channel, &target, sizeof target);
    int error = fd < 0 ? fd : move_secure_peer(fd, &target, &departure->peer);
    departure->goes_away = !error && target.is_away;
    int64_t deadline = deadline_in(CLIENT_PATIENCE_US);
    bool going = (!error || round_fail(departure, "the target's worker does not answer (%s)", strerror(-error))) &&
                 await_lane(departure, deadline) && prepare_client(departure, &target, deadline);
    explicit_bzero(&target, sizeof target);
    if (going)
        context_prepare_thread();
    return going && round_begin_move(departure);
}

/* A process that ends takes the target's worker with it, which may be noticed first. That is no failure of the move. */
static bool is_client_leaving(struct departure *departure)
{
    if (!departure->client)
        return false;
    standstill_end(departure->client);
    lane_wait(departure->client, LEAVING_US);
    return inbox_poll(&inbox) < 0;
}

/* Returns whether the process has gone to the target. */
static bool obey(struct departure *departure)
{
    struct move_report *report = &departure->report;
    for (struct move_order order = {MOVE_COPY, 0};;) {
        if (report->outcome == MOVE_FAILED && is_client_leaving(departure))
            return false;
        send(departure->channel, report, sizeof *report, MSG_NOSIGNAL);
        uint64_t done = report->outcome == MOVE_DONE ? order.step : MOVE_COPY;
        if (report->outcome == MOVE_FAILED || recv(departure->channel, &order, sizeof order, 0) != sizeof order)
            return false;
        report->outcome = MOVE_DONE;
        report->bytes = 0;
        if (order.step == MOVE_COMMIT)
            return done == MOVE_FINISH && move_signal(departure->client, MOVE_SWITCH, 0, 0) == 0;
        if (order.step == MOVE_FINISH && done == MOVE_HOLD)
            round_copy(departure, true);
        else
            round_let_go(departure);
        if ((order.step == MOVE_COPY || order.step == MOVE_HOLD) && round_hold(departure, order.patience_us) &&
            order.step == MOVE_COPY)
            round_copy(departure, false);
    }
}

static void *departure_main(void *channel)
{
    struct departure departure = {.channel = (int)(intptr_t)channel, .report.outcome = MOVE_DONE};
    pthread_mutex_lock(&moving);
    checkpoint_hold();
    begin(&departure);
    /* The standstill lasts until the client closes its lanes, which ends the process. */
    if (obey(&departure))
        return NULL;
    if (departure.client) {
        standstill_end(departure.client);
        move_signal(departure.client, MOVE_CANCEL, 0, departure.has_obstacle && account_needs_home());
    }
    recorder_unpin();
    lane_destroy(departure.peer);
    survey_fini(&departure.survey);
    free(departure.answer.bytes);
    free(departure.piece.bytes);
    close(departure.channel);
    checkpoint_release();
    pthread_mutex_unlock(&moving);
    return NULL;
}

void departure_start(int channel)
{
    if (pace_start_thread("move", departure_main, (void *)(intptr_t)channel) != 0)
        close(channel);
}
