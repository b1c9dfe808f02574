#include "server/move/moves.h"

#include "base/log.h"
#include "pool/request.h"
#include "server/move/conductor.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_MOVES = 256 };

static const char CHANGED[] = "one of its processes has started or ended meanwhile";

struct move {
    struct moves *moves;
    int64_t number; /* 0 for none */
    char tenant[64];
    struct net_name target;
    struct lease *lease; /* with a reference; null once the move is over */
    struct event *notes;
    int64_t began_us, ended_us;
    const char *refusal; /* why it was not committed */
    bool may_retry;
    bool has_ended; /* the lease, before it could move */
    struct move_note note;
};

struct moves {
    struct event_base *events;
    struct workers *workers;
    moves_hand_over *hand_over;
    void *context;
    int64_t last_number;
    struct move all[MOST_MOVES]; /* by their numbers */
};

struct moves *moves_create(struct event_base *events, struct workers *workers, moves_hand_over *hand_over,
                           void *context)
{
    struct moves *moves = calloc(1, sizeof *moves);
    if (moves) {
        moves->events = events;
        moves->workers = workers;
        moves->hand_over = hand_over;
        moves->context = context;
    }
    return moves;
}

static void set_held_elsewhere(struct lease *lease, bool is_held)
{
    lease_collect(lease);
    lease->is_held_elsewhere = is_held;
}

static void finish(struct move *move)
{
    struct lease *lease = move->lease;
    int fd = event_get_fd(move->notes);
    event_free(move->notes);
    close(fd);
    move->ended_us = pace_now_us();
    move->lease = NULL;
    lease->is_moving = false;
    if (lease->holds_imports)
        lease_table_release_imports(lease);
    if (move->note.type == NOTE_MOVED) {
        lease->table->counters.moves++;
    } else {
        lease->table->counters.failed_moves++;
        set_held_elsewhere(lease, false);
    }
    lease_table_release(lease);
}

void moves_destroy(struct moves *moves)
{
    for (size_t i = 0; moves && i < MOST_MOVES; i++)
        if (moves->all[i].lease)
            finish(&moves->all[i]);
    free(moves);
}

static bool has_ended(const struct lease *lease)
{
    return *lease->end_reason || lease->references == 1;
}

static enum permission refuse(struct move *move, const char *reason, bool may_retry)
{
    move->refusal = reason;
    move->may_retry = may_retry;
    return MAY_NOT;
}

/* Exported memory must not change once the last round has read it. So no worker but those that are held may have it
 * open, or open it, until the lease's workers here have ended and their exports with them. */
static enum permission allow_last_round(struct move *move)
{
    struct lease *lease = move->lease;
    if (!lease->account->has_exported)
        return MAY_GO_ON;
    if (lease_table_hold_imports(lease))
        return refuse(move, "it has made IPC handles, which another lease of its tenant may have opened", false);
    return lease->cuda_workers > move->note.processes ? refuse(move, CHANGED, true) : MAY_GO_ON;
}

/* From the commit on, this server starts no worker for the lease. So no process can be left behind. */
static enum permission commit(struct move *move)
{
    struct moves *moves = move->moves;
    if (workers_count_cuda(moves->workers, move->lease) > move->note.processes)
        return refuse(move, CHANGED, true);
    return moves->hand_over(moves->context, move->lease, move->target.text) ? MAY_GO_ON_WITH_HOLDER : MAY_GO_ON;
}

static enum permission decide(struct move *move)
{
    workers_reap(move->moves->workers);
    if (has_ended(move->lease))
        return MAY_NOT;
    return move->note.type == NOTE_HELD ? allow_last_round(move) : commit(move);
}

static void on_note(evutil_socket_t fd, short what, void *context)
{
    (void)what;
    struct move *move = context;
    if (recv(fd, &move->note, sizeof move->note, MSG_DONTWAIT) != sizeof move->note)
        move->note = (struct move_note){NOTE_FAILED, .reason = "its conductor has gone"};
    if (move->note.type == NOTE_GRANTED) {
        set_held_elsewhere(move->lease, true);
        return;
    }
    if (move->note.type == NOTE_HELD || move->note.type == NOTE_READY) {
        send(fd, &(uint8_t){decide(move)}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        return;
    }
    if (move->note.type == NOTE_FAILED) {
        move->refusal = has_ended(move->lease) ? "it has ended" : move->refusal;
        if (move->refusal)
            snprintf(move->note.reason, sizeof move->note.reason, "%s", move->refusal);
        log_warn("lease %" PRId64 " stays here, and has not moved to %s: %s.", move->lease->id, move->target.text,
                 move->note.reason);
    }
    move->has_ended = move->note.type == NOTE_FAILED && has_ended(move->lease);
    finish(move);
}

/* The program has seen the size of its reservation, so it asks for that even if it got it by default. It names no job,
 * since a part of a run would mislead the target's predictions. */
static json_t *question_for(const struct lease *lease, const struct destination *to)
{
    const struct lease_request *held = &lease->request;
    struct request request = {.gpus = lease->devices.count,
                              .memory = lease->claims[0].memory,
                              .spill = held->spill,
                              .share = held->share,
                              .states_priority = true,
                              .priority = held->priority,
                              .exclusive = held->exclusive,
                              .policy = held->pack ? POLICY_PACK : POLICY_SPREAD,
                              .owner = held->owner,
                              .implicit = held->implicit};
    memcpy(request.program, held->program, sizeof request.program);
    char token[SERVERS_TOKEN_TEXT_SIZE];
    servers_format_token(lease->token, token);
    json_t *question = request_to_json(&request, "lease");
    json_object_update_new(question, json_pack("{s:s, s:s, s:f, s:b, s:i}", "token", token, "model", to->model, "held",
                                               lease->seconds_before + lease->total.lease_seconds, "peers",
                                               held->has_peers, "roaming", to->roaming));
    return question;
}

static int start_conductor(struct move *move, struct lease *lease, const struct destination *to,
                           double patience_seconds)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    struct move_plan plan = {.key = lease->key,
                             .target = {.name = move->target, .leased = true},
                             .is_away = to->roaming == ROAM_AWAY,
                             .comes_home = to->roaming == ROAM_HOME && lease->account->roam.state == ROAM_AWAY,
                             .patience_us = (int64_t)(patience_seconds * 1e6),
                             .server_fd = ends[1]};
    memcpy(plan.target.lease, lease->token, sizeof lease->token);
    move->notes = event_new(move->moves->events, ends[0], EV_READ | EV_PERSIST, on_note, move);
    int status = move->notes && event_add(move->notes, NULL) == 0
                     ? workers_open_channels(move->moves->workers, lease, plan.channels)
                     : -ENOMEM;
    if (status >= 0) {
        plan.count = (unsigned)status;
        plan.question = question_for(lease, to);
        status = conductor_start(&plan);
    } else {
        close(ends[1]);
    }
    explicit_bzero(&plan, sizeof plan);
    if (status < 0) {
        if (move->notes)
            event_free(move->notes);
        close(ends[0]);
    }
    return status;
}

/* Kubernetes has allocated a pod's very devices, and its plug-in holds the lease by this server's name. */
static const char *find_problem(const struct lease *lease, const struct move *slot)
{
    if (*lease->end_reason)
        return lease->is_held_elsewhere ? "has moved that lease already" : "is ending that lease";
    if (lease->is_moving)
        return "is moving that lease already";
    if (*lease->request.owner.cluster)
        return "cannot move a pod's lease, since Kubernetes has allocated its devices";
    return slot->lease ? "has too many moves under way" : NULL;
}

json_t *moves_start(struct moves *moves, struct lease *lease, const struct destination *to, double patience_seconds)
{
    struct move *move = &moves->all[++moves->last_number % MOST_MOVES];
    const char *problem = find_problem(lease, move);
    if (problem)
        return json_pack("{s:s}", "error", problem);
    *move = (struct move){.moves = moves, .target = to->server, .began_us = pace_now_us()};
    memcpy(move->tenant, lease->key.tenant, sizeof move->tenant);
    int error = start_conductor(move, lease, to, patience_seconds);
    if (error)
        return json_pack("{s:s+}", "error", "cannot start a move: ", strerror(-error));
    move->number = moves->last_number;
    move->lease = lease;
    lease->references++;
    lease->is_moving = true;
    return json_pack("{s:I}", "move", (json_int_t)move->number);
}

json_t *moves_describe(const struct moves *moves, int64_t number, const char *tenant)
{
    const struct move *move = number > 0 ? &moves->all[number % MOST_MOVES] : NULL;
    if (!move || move->number != number || (tenant && strcmp(tenant, move->tenant) != 0))
        return NULL;
    const struct move_note *note = &move->note;
    if (move->lease)
        return json_pack("{s:s}", "state", "moving");
    if (note->type == NOTE_FAILED)
        return json_pack("{s:s, s:s, s:b, s:b}", "state", move->has_ended ? "ended" : "failed", "reason", note->reason,
                         "elsewhere", note->is_the_targets_fault, "again", move->may_retry);
    return json_pack("{s:s, s:I, s:I, s:I, s:f, s:f}", "state", "moved", "lease", (json_int_t)note->lease, "bytes",
                     (json_int_t)note->bytes, "last_bytes", (json_int_t)note->last_bytes, "seconds",
                     (double)(move->ended_us - move->began_us) / 1e6, "pause_seconds", note->pause_seconds);
}
