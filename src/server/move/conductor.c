#include "server/move/conductor.h"

#include "base/text.h"
#include "link/core/lane.h"
#include "link/move.h"
#include "pool/control_client.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    /* A program is held for this long at first, and then let go for twice as long. Each time that its work outlasts the
     * hold, the next is doubled. */
    FIRST_HOLD_US = 100000,
    LONGEST_HOLD_US = 6400000,
    /* A move ends if a worker makes no progress for this long. The target may have to compile much code. */
    SILENCE_US = 300000000,
    HELD_SILENCE_US = 10000000,
    HOLDER_US = 5000000,
    MOST_ROUNDS = 6,
    FEW_BYTES = 32 << 20, /* a round that sends no more is followed by the last */
};

struct process {
    int channel; /* -1 once the process has ended */
    int peer;    /* a copy of its connection to the target, by which to interrupt it; or -1 */
    bool is_awaited;
    int64_t heard_us;
    struct move_report report;
};

struct conductor {
    struct move_plan plan;
    struct admission_settings settings;
    struct control_client target;
    struct process processes[ACCOUNT_SLOTS];
    int64_t hold_us, patience_us;
    uint64_t round_bytes;
    bool has_holder;
    struct move_note note;
};

#define FOR_EACH_PROCESS(name, conductor)                                                                              \
    for (struct process * (name) = (conductor)->processes; (name) < (conductor)->processes + (conductor)->plan.count;  \
         (name)++)                                                                                                     \
        if ((name)->channel >= 0)

__attribute__((format(printf, 2, 3))) static bool fail(struct conductor *conductor, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(conductor->note.reason, sizeof conductor->note.reason, format, arguments);
    va_end(arguments);
    return false;
}

/* `problem` is a whole sentence, or more. */
static bool fail_at_target(struct conductor *conductor, const char *problem)
{
    conductor->note.is_the_targets_fault = true;
    return fail(conductor, "%.*s", (int)strlen(problem) - (*problem != '\0'), problem);
}

static void tell_server(struct conductor *conductor, enum note_type type)
{
    conductor->note.type = type;
    send(conductor->plan.server_fd, &conductor->note, sizeof conductor->note, MSG_NOSIGNAL);
}

/* If the server refuses, it knows why. */
static bool ask_server(struct conductor *conductor, enum note_type type)
{
    conductor->note.processes = 0;
    FOR_EACH_PROCESS (process, conductor)
        conductor->note.processes++;
    tell_server(conductor, type);
    uint8_t answer = MAY_NOT;
    recv(conductor->plan.server_fd, &answer, 1, 0);
    conductor->has_holder = answer == MAY_GO_ON_WITH_HOLDER;
    return answer != MAY_NOT;
}

static void drop(struct process *process)
{
    if (process->peer >= 0) {
        shutdown(process->peer, SHUT_RDWR);
        close(process->peer);
    }
    close(process->channel);
    *process = (struct process){.channel = -1, .peer = -1};
}

/* ---- Workers */

/* A channel closes without a word when its process ends, and then the move goes on without that one. */
static bool hear(struct conductor *conductor, struct process *process)
{
    struct move_report *report = &process->report;
    if (recv(process->channel, report, sizeof *report, MSG_DONTWAIT) != sizeof *report) {
        drop(process);
        return true;
    }
    process->heard_us = pace_now_us();
    process->is_awaited = report->outcome == MOVE_GOING_ON;
    if (report->outcome != MOVE_FAILED)
        return true;
    char reason[sizeof report->reason];
    report->reason[sizeof reason - 1] = '\0';
    text_clean(reason, sizeof reason, report->reason);
    conductor->note.is_the_targets_fault = strstr(reason, "the target") != NULL;
    return fail(conductor, "%s", reason);
}

static int64_t silence_allowed(const struct conductor *conductor, bool any_is_held)
{
    return any_is_held ? HELD_SILENCE_US + conductor->hold_us : SILENCE_US;
}

/* The target speaks out of turn only to end the lease, and the server only by going away. */
static bool await_reports(struct conductor *conductor)
{
    for (;;) {
        struct pollfd watches[ACCOUNT_SLOTS + 2] = {{.fd = conductor->plan.server_fd, .events = POLLIN},
                                                    {.fd = conductor->target.admission.fd, .events = POLLIN}};
        nfds_t count = 2;
        int64_t oldest = INT64_MAX;
        bool any_is_held = false;
        FOR_EACH_PROCESS (process, conductor) {
            any_is_held |= process->report.is_holding;
            oldest = process->is_awaited ? MIN(oldest, process->heard_us) : oldest;
            watches[count++] = (struct pollfd){.fd = process->channel, .events = POLLIN};
        }
        if (oldest == INT64_MAX)
            return true;
        int64_t left = deadline_left(oldest + silence_allowed(conductor, any_is_held));
        if (left == 0)
            return fail(conductor, "it has made no progress for too long");
        poll(watches, count, (int)(left / 1000) + 1);
        if (watches[0].revents)
            return fail(conductor, "the server is stopping");
        if (watches[1].revents)
            json_decref(control_client_poll(&conductor->target));
        if (!control_client_is_connected(&conductor->target))
            return fail_at_target(conductor, conductor->target.admission.problem);
        const struct pollfd *watch = watches + 2;
        FOR_EACH_PROCESS (process, conductor)
            if (watch++->revents && !hear(conductor, process))
                return false;
    }
}

static void expect_report(struct process *process)
{
    process->is_awaited = true;
    process->heard_us = pace_now_us();
}

static void order(struct conductor *conductor, enum move_step step)
{
    const struct move_order packet = {step, conductor->hold_us};
    FOR_EACH_PROCESS (process, conductor) {
        send(process->channel, &packet, sizeof packet, MSG_NOSIGNAL | MSG_DONTWAIT);
        expect_report(process);
    }
}

/* Sets `is_done` unless a process could not be brought to a standstill. */
static bool try_round(struct conductor *conductor, enum move_step step, bool *is_done)
{
    order(conductor, step);
    if (!await_reports(conductor))
        return false;
    *is_done = true;
    conductor->round_bytes = 0;
    FOR_EACH_PROCESS (process, conductor) {
        *is_done &= process->report.outcome == MOVE_DONE;
        conductor->round_bytes += MIN(process->report.bytes, 1ULL << 50);
    }
    conductor->note.bytes += conductor->round_bytes;
    conductor->note.last_bytes = conductor->round_bytes;
    return true;
}

static bool run_round(struct conductor *conductor, enum move_step step)
{
    for (bool is_done;; conductor->hold_us = MIN(2 * conductor->hold_us, LONGEST_HOLD_US)) {
        if (!try_round(conductor, step, &is_done))
            return false;
        if (is_done)
            return true;
        /* One process may be what another's work is waiting for. */
        order(conductor, MOVE_GO_ON);
        if (!await_reports(conductor))
            return false;
        if ((conductor->patience_us -= 3 * conductor->hold_us) <= 0)
            return fail(conductor, "its work on the device has had no break. More --patience may find one");
        poll(&(struct pollfd){.fd = conductor->plan.server_fd, .events = POLLIN}, 1, (int)(conductor->hold_us / 500));
    }
}

/* Another round is of use only while each sends clearly less than the one before. */
static bool copy_ahead(struct conductor *conductor)
{
    /* What the CPU device would compute meanwhile, the GPU does sooner and for less. */
    if (conductor->plan.comes_home)
        return true;
    uint64_t before = UINT64_MAX;
    for (int round = 0; round < MOST_ROUNDS; round++, before = conductor->round_bytes) {
        if (!run_round(conductor, MOVE_COPY))
            return false;
        if (conductor->round_bytes <= FEW_BYTES || conductor->round_bytes > before / 4 * 3)
            break;
    }
    return true;
}

/* ---- The target */

static json_t *ask_target(struct conductor *conductor, json_t *question)
{
    json_t *answer = control_client_ask(&conductor->target, question);
    const char *refusal = json_string_value(json_object_get(answer, "error"));
    if (answer && !refusal)
        return answer;
    char problem[sizeof conductor->note.reason] = "", clean[sizeof problem];
    text_append(problem, sizeof problem, "%s %s.", control_client_name(&conductor->target), refusal ? refusal : "");
    text_clean(clean, sizeof clean, problem);
    json_decref(answer);
    fail_at_target(conductor, refusal ? clean : conductor->target.admission.problem);
    return NULL;
}

static bool take_lease(struct conductor *conductor)
{
    conductor->target.server.name = conductor->plan.target.name;
    if (!control_client_connect(&conductor->target, &conductor->settings))
        return fail_at_target(conductor, conductor->target.admission.problem);
    json_t *answer = ask_target(conductor, json_incref(conductor->plan.question));
    if (!answer)
        return false;
    conductor->note.lease = json_integer_value(json_object_get(answer, "lease"));
    json_decref(answer);
    tell_server(conductor, NOTE_GRANTED);
    return true;
}

/* The new worker starts its driver with the variables that the journal has, so it must not have started already. */
static bool admit(struct conductor *conductor, struct process *process)
{
    struct admission_settings settings = conductor->settings;
    settings.server_index = process->report.server_index;
    settings.cold = true;
    struct admission admission;
    int status = admission_request(&settings, &conductor->plan.target, REQUEST_CUDA, &admission);
    explicit_bzero(&settings, sizeof settings);
    if (status < 0)
        return fail_at_target(conductor, admission.problem);
    lane_destroy(admission.connection);
    struct move_target target = {.reply = admission.reply, .is_away = conductor->plan.is_away};
    snprintf(target.server, sizeof target.server, "%s", admission.server.text);
    if ((process->peer = move_connect_peer(&admission)) >= 0)
        net_send_descriptor(process->channel, &target, sizeof target, process->peer);
    explicit_bzero(&target, sizeof target);
    explicit_bzero(&admission, sizeof admission);
    expect_report(process);
    return process->peer >= 0 || fail_at_target(conductor, "the target's worker cannot be reached.");
}

static bool begin(struct conductor *conductor)
{
    FOR_EACH_PROCESS (process, conductor)
        expect_report(process);
    if (!await_reports(conductor))
        return false;
    FOR_EACH_PROCESS (process, conductor)
        if (!admit(conductor, process))
            return false;
    if (!await_reports(conductor))
        return false;
    FOR_EACH_PROCESS (process, conductor)
        conductor->note.bytes += MIN(process->report.bytes, 1ULL << 50);
    return true;
}

/* The target closes this session when the holder has taken the lease over. From then on the job needs this server no
 * more. */
static void await_holder(struct conductor *conductor)
{
    struct control_client *target = &conductor->target;
    for (int64_t deadline = deadline_in(HOLDER_US);
         control_client_is_connected(target) && lane_wait(target->admission.connection, deadline_left(deadline));)
        json_decref(control_client_poll(target));
}

/* A worker ends, and so closes its channel, once its client has left it. */
static void await_departures(struct conductor *conductor)
{
    int64_t deadline = deadline_in(HOLDER_US);
    FOR_EACH_PROCESS (process, conductor)
        poll(&(struct pollfd){.fd = process->channel, .events = POLLIN}, 1, (int)(deadline_left(deadline) / 1000));
}

static bool commit(struct conductor *conductor)
{
    json_t *confirmed = ask_target(conductor, json_pack("{s:s}", "ask", "report"));
    json_decref(confirmed);
    if (!confirmed)
        return false;
    FOR_EACH_PROCESS (process, conductor)
        if (poll(&(struct pollfd){.fd = process->peer, .events = POLLRDHUP}, 1, 0) > 0)
            return fail_at_target(conductor, "the target's worker has gone.");
    if (!ask_server(conductor, NOTE_READY))
        return false;
    order(conductor, MOVE_COMMIT);
    FOR_EACH_PROCESS (process, conductor)
        conductor->note.pause_seconds =
            MAX(conductor->note.pause_seconds, (double)(pace_now_us() - process->report.still_since_us) / 1e6);
    if (conductor->has_holder)
        await_holder(conductor);
    await_departures(conductor);
    return true;
}

static void destroy(struct conductor *conductor)
{
    FOR_EACH_PROCESS (process, conductor)
        drop(process);
    json_decref(conductor->plan.question);
    close(conductor->plan.server_fd);
    explicit_bzero(conductor, sizeof *conductor);
    free(conductor);
}

static void *conductor_main(void *argument)
{
    struct conductor *conductor = argument;
    bool has_moved = take_lease(conductor) && begin(conductor) && copy_ahead(conductor) &&
                     run_round(conductor, MOVE_HOLD) && ask_server(conductor, NOTE_HELD) &&
                     run_round(conductor, MOVE_FINISH) && commit(conductor);
    FOR_EACH_PROCESS (process, conductor)
        drop(process);
    /* A holder that is slow to come gets the grace period. */
    if (!has_moved || !conductor->has_holder)
        json_decref(
            control_client_ask(&conductor->target, json_pack("{s:s, s:b}", "ask", "release", "cancelled", !has_moved)));
    control_client_disconnect(&conductor->target);
    tell_server(conductor, has_moved ? NOTE_MOVED : NOTE_FAILED);
    destroy(conductor);
    return NULL;
}

int conductor_start(const struct move_plan *plan)
{
    struct conductor *conductor = calloc(1, sizeof *conductor);
    if (!conductor) {
        for (unsigned i = 0; i < plan->count; i++)
            close(plan->channels[i]);
        close(plan->server_fd);
        json_decref(plan->question);
        return -ENOMEM;
    }
    conductor->plan = *plan;
    conductor->settings =
        (struct admission_settings){.key = plan->key, .key_path = "of this lease", .is_impatient = true};
    /* A job comes home because its kernels are long, and a short hold would only let it start another. */
    conductor->hold_us = plan->comes_home ? LONGEST_HOLD_US : FIRST_HOLD_US;
    conductor->patience_us = plan->patience_us;
    for (unsigned i = 0; i < plan->count; i++)
        conductor->processes[i] = (struct process){.channel = plan->channels[i], .peer = -1};
    int error = pace_start_thread("move", conductor_main, conductor);
    if (error)
        destroy(conductor);
    return error;
}
