#include "cli/roam/roamer.h"

#include "base/deadline.h"
#include "base/log.h"
#include "cli/roam/forecast.h"
#include "cli/support/table.h"
#include "job/pool_options.h"
#include "pool/move_request.h"

#include <stdio.h>
#include <sys/param.h>

enum {
    STEP_US = 200000,
    NAP_US = 10000,
    /* A search asks every server, so they come ever more seldom while they find nothing better. */
    FIRST_SEARCH_GAP_US = 1000000,
    LONGEST_SEARCH_GAP_US = 60000000,
    LAST_TRIES = 5,
};

/* For a break in the job's work. On the CPU device, the kernels that call for a move are long. */
static const double leaving_patience_seconds = 5, returning_patience_seconds = 60;

/* What the user is told once each. */
enum notice { NOTICE_SERVER, NOTICE_POWER, NOTICE_HISTORY, NOTICE_STAYS, NOTICE_WAITS, NOTICE_NEEDS };

struct roamer {
    struct pool_config config;
    char token[SERVERS_TOKEN_TEXT_SIZE];
    char home_model[sizeof(struct offer){0}.device];
    bool may_leave; /* otherwise it only leaves a history */
    pthread_t thread;
    atomic_bool is_stopping;

    struct control_client here;
    struct control_client there; /* the server to move to next; its name is empty while there is none */
    struct net_name shunned;     /* the last to which a move has failed */
    int64_t search_at, search_gap_us;
    json_t *kernels; /* the latest that the job has launched */

    json_t *last; /* the answer before the present one */
    int64_t last_us;
    struct balance balance;
    unsigned setbacks; /* of leaving, which outlast a stay on the CPU device */
    /* Of the last move to the CPU device. It prices a move either way: a return also waits for long kernels, whose time
     * is not lost. */
    double move_seconds;
    unsigned told;
};

static bool is_set(const json_t *answer, const char *name)
{
    return json_is_true(json_object_get(answer, name));
}

static bool is_news(struct roamer *roamer, enum notice notice)
{
    bool was_told = roamer->told >> notice & 1;
    roamer->told |= 1U << notice;
    return !was_told;
}

/* Returns null for a refusal too. */
static json_t *ask(struct roamer *roamer, struct control_client *client, json_t *question)
{
    if (!control_client_is_connected(client))
        control_client_connect(client, &roamer->config.settings);
    json_t *answer = control_client_ask(client, question);
    if (!json_object_get(answer, "error"))
        return answer;
    json_decref(answer);
    return NULL;
}

/* If somebody else has moved the lease, the session learns of that from this question, and the next goes there. */
static json_t *ask_for_progress(struct roamer *roamer)
{
    return ask(roamer, &roamer->here, json_pack("{s:s, s:s}", "ask", "roam", "token", roamer->token));
}

/* ---- The other server */

static json_t *question_of_times(const struct roamer *roamer, bool is_away)
{
    return json_pack("{s:s, s:O, s:s*}", "ask", "kernels", "kernels", roamer->kernels, "model",
                     is_away ? roamer->home_model : NULL);
}

static bool could_take(const struct roamer *roamer, const json_t *times, bool is_away)
{
    return strcmp(field_text(times, "kind"), is_away ? "gpu" : "cpu") == 0 && !is_set(times, "draining") &&
           (!is_away || strcmp(field_text(times, "device"), roamer->home_model) == 0);
}

/* Any server comes before the shunned one, then that with the most history, and then that with the fewest leases. */
static double merit_of(const struct roamer *roamer, const json_t *times)
{
    if (strcmp(field_text(times, "server"), roamer->shunned.text) == 0)
        return 0;
    return (double)json_array_size(json_object_get(times, "kernels")) + 1 / (1 + field_number(times, "leases"));
}

static void forget_other(struct roamer *roamer)
{
    control_client_disconnect(&roamer->there);
    roamer->there = (struct control_client){0};
}

static void search(struct roamer *roamer, bool is_away)
{
    json_t *question = question_of_times(roamer, is_away), *answers = fanout_ask_all(&roamer->config, question);
    const json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *times = json_array_get(answers, i);
        if (could_take(roamer, times, is_away) && (!best || merit_of(roamer, times) > merit_of(roamer, best)))
            best = times;
    }
    if (best)
        net_parse_name(field_text(best, "server"), &roamer->there.server.name);
    else if (!is_away && is_news(roamer, NOTICE_SERVER))
        log_warn("this job stays on its GPU, since no server of the CPU device answers. Add one to --server.");
    json_decref(answers);
    json_decref(question);
    roamer->search_gap_us = MIN(MAX(2 * roamer->search_gap_us, FIRST_SEARCH_GAP_US), LONGEST_SEARCH_GAP_US);
    roamer->search_at = deadline_in(roamer->search_gap_us);
}

/* Returns null if no server could take the job now. */
static json_t *ask_for_times(struct roamer *roamer, bool is_away)
{
    if (!*roamer->there.server.name.text && deadline_left(roamer->search_at) == 0)
        search(roamer, is_away);
    json_t *times =
        *roamer->there.server.name.text ? ask(roamer, &roamer->there, question_of_times(roamer, is_away)) : NULL;
    if (could_take(roamer, times, is_away))
        return times;
    json_decref(times);
    forget_other(roamer);
    return NULL;
}

/* ---- Moving */

/* The server that the job has left is the first to which it would go back. */
static void change_sides(struct roamer *roamer)
{
    struct net_name left = roamer->here.server.name;
    control_client_disconnect(&roamer->here);
    roamer->here = (struct control_client){.server.name = roamer->there.server.name};
    forget_other(roamer);
    roamer->there.server.name = left;
    roamer->search_at = roamer->search_gap_us = 0;
    roamer->balance = (struct balance){0};
}

static void note_failure(struct roamer *roamer, const json_t *outcome, bool is_away)
{
    if (move_is_in_state(outcome, "ended") || is_set(outcome, "again") || roamer->is_stopping)
        return;
    const char *reason = field_text(outcome, "reason");
    int length = (int)strlen(reason) - (*reason && reason[strlen(reason) - 1] == '.');
    if (is_news(roamer, is_away ? NOTICE_WAITS : NOTICE_STAYS))
        log_warn(is_away ? "this job cannot go back to a GPU yet: %.*s. Still trying."
                         : "this job stays on its GPU: %.*s.",
                 length, reason);
    roaming_note_setback(&roamer->balance);
    if (!is_away)
        roamer->setbacks = roamer->balance.setbacks;
    if (is_set(outcome, "elsewhere")) {
        roamer->shunned = roamer->there.server.name;
        forget_other(roamer);
    }
}

static bool move(struct roamer *roamer, const json_t *progress, const json_t *times)
{
    bool is_away = is_set(progress, "away");
    json_t *outcome =
        move_request(&roamer->config.settings, &roamer->here.server.name,
                     json_pack("{s:s, s:O, s:s, s:f, s:{s:s, s:b}}", "ask", "move", "lease",
                               json_object_get(progress, "lease"), "to", control_client_name(&roamer->there),
                               "patience", is_away ? returning_patience_seconds : leaving_patience_seconds, "roam",
                               "model", field_text(times, "device"), "away", !is_away));
    bool has_moved = move_is_in_state(outcome, "moved");
    if (has_moved) {
        double seconds = field_number(outcome, "seconds");
        if (!is_away)
            roamer->move_seconds = seconds;
        log_info("this job has roamed to %s on %s in %.2f s.", is_away ? "the GPU" : "the CPU device",
                 control_client_name(&roamer->there), seconds);
        change_sides(roamer);
        roamer->balance.setbacks = is_away ? roamer->setbacks : 0;
    } else {
        note_failure(roamer, outcome, is_away);
    }
    json_decref(outcome);
    return has_moved;
}

static void bring_home(struct roamer *roamer, const json_t *progress, const json_t *times)
{
    if (!times && is_news(roamer, NOTICE_WAITS))
        log_warn("this job waits for a server with its GPU, %s. Still trying.", roamer->home_model);
    if (!times || !move(roamer, progress, times))
        return;
    const char *need = field_text(progress, "needs_home");
    if (*need && is_news(roamer, NOTICE_NEEDS))
        log_warn("this job has gone back to its GPU, since %s.", need);
    roaming_note_setback(&roamer->balance);
    roamer->setbacks = roamer->balance.setbacks;
}

/* ---- Deciding */

static bool is_worth_moving(struct roamer *roamer, const json_t *progress, const json_t *times, double seconds)
{
    bool is_away = is_set(progress, "away");
    struct device_power here, there;
    bool knows_here = forecast_power(progress, 1, &here);
    if (!forecast_power(times, 0, &there) || !knows_here) {
        /* A counter shows the power only once the device has worked for a while. */
        if ((knows_here || field_number(progress, "gpu_seconds") > 3) && is_news(roamer, NOTICE_POWER))
            log_warn("this job stays where it is while %s does not know its device's power. Give that server --watts.",
                     control_client_name(knows_here ? &roamer->there : &roamer->here));
        return false;
    }
    struct stretch stretch = {.seconds = seconds,
                              .busy_seconds =
                                  field_number(progress, "gpu_seconds") - field_number(roamer->last, "gpu_seconds")};
    forecast_kernels(progress, times, is_away, &stretch);
    if (stretch.is_unknown && is_news(roamer, NOTICE_HISTORY))
        log_warn("this job stays on its GPU while it launches kernels that %s has not timed. Run it once with --roam "
                 "--device cpu.",
                 control_client_name(&roamer->there));
    double move_seconds = roaming_move_seconds(field_count(progress, "memory_used"), roamer->move_seconds);
    if (!roaming_weigh(&roamer->balance, &stretch, here, there, move_seconds))
        return false;
    log_info("%s would have saved this job more than the %.0f J that a move costs.",
             control_client_name(&roamer->there), roaming_move_joules(move_seconds, here, there));
    return true;
}

static void consider(struct roamer *roamer, const json_t *progress, double seconds)
{
    bool is_away = is_set(progress, "away"), needs_home = is_away && *field_text(progress, "needs_home");
    forecast_list_kernels(progress, roamer->kernels);
    bool goes_on = json_equal(json_object_get(progress, "lease"), json_object_get(roamer->last, "lease"));
    bool is_at_work = goes_on && field_count(progress, "processes") && json_array_size(roamer->kernels);
    if (is_set(progress, "moving") || !(needs_home || is_at_work))
        return;
    json_t *times = ask_for_times(roamer, is_away);
    if (needs_home)
        bring_home(roamer, progress, times);
    else if (times && is_worth_moving(roamer, progress, times, seconds))
        move(roamer, progress, times);
    json_decref(times);
}

static void step(struct roamer *roamer)
{
    json_t *progress = ask_for_progress(roamer);
    int64_t now = pace_now_us();
    const struct net_name asked = roamer->here.server.name;
    if (progress && roamer->may_leave)
        consider(roamer, progress, (double)(now - roamer->last_us) / 1e6);
    json_decref(roamer->last);
    roamer->last = progress;
    roamer->last_us = now;
    if (strcmp(asked.text, control_client_name(&roamer->here)) != 0) {
        json_decref(roamer->last);
        roamer->last = NULL;
    }
}

static void *roamer_main(void *argument)
{
    struct roamer *roamer = argument;
    for (int64_t next = deadline_in(STEP_US); !roamer->is_stopping; pace_sleep(NAP_US)) {
        if (deadline_left(next) > 0)
            continue;
        step(roamer);
        next = deadline_in(STEP_US);
    }
    return NULL;
}

/* ---- Starting and stopping */

static void destroy(struct roamer *roamer)
{
    control_client_disconnect(&roamer->here);
    control_client_disconnect(&roamer->there);
    pool_config_fini(&roamer->config);
    json_decref(roamer->kernels);
    json_decref(roamer->last);
    explicit_bzero(roamer, sizeof *roamer);
    free(roamer);
}

/* Returns why the run cannot roam, or null. */
static const char *begin(struct roamer *roamer, struct lease_set *set)
{
    if (set->count != 1 || set->request.spill)
        return "it takes a lease of the run's own, on one device and without --spill";
    memcpy(roamer->token, set->leases[0].token, sizeof roamer->token);
    lease_set_pause(set);
    roamer->here.server.name = set->leases[0].candidate->client.server.name;
    lease_set_unpause(set);
    if (pool_read_options(&roamer->config) < 0 || !(roamer->last = ask_for_progress(roamer)))
        return "its server does not answer the question";
    if (field_count(roamer->last, "gpus") != 1)
        return "it takes a lease on one device";
    roamer->last_us = pace_now_us();
    snprintf(roamer->home_model, sizeof roamer->home_model, "%s", field_text(roamer->last, "device"));
    roamer->may_leave = strcmp(field_text(roamer->last, "kind"), "gpu") == 0;
    if (!roamer->may_leave)
        log_warn("this job starts on the CPU device, so it stays there. Its kernels are timed for later runs.");
    roamer->kernels = json_array();
    return pthread_create(&roamer->thread, NULL, roamer_main, roamer) ? "it cannot start a thread" : NULL;
}

struct roamer *roamer_start(struct lease_set *set)
{
    struct roamer *roamer = calloc(1, sizeof *roamer);
    const char *problem = roamer ? begin(roamer, set) : "memory is short";
    if (!problem)
        return roamer;
    log_warn("this job goes on without --roam, since %s.", problem);
    if (roamer)
        destroy(roamer);
    return NULL;
}

/* Returns whether the lease is on its GPU, or gone. The question also stores the last kernels' times. */
static bool settle(struct roamer *roamer, bool has_survivors)
{
    json_t *progress = ask_for_progress(roamer);
    bool must_move = has_survivors && is_set(progress, "away");
    json_t *times = must_move ? ask_for_times(roamer, true) : NULL;
    bool is_settled = !must_move || (times && move(roamer, progress, times));
    json_decref(times);
    json_decref(progress);
    return is_settled;
}

void roamer_stop(struct roamer *roamer, bool has_survivors)
{
    if (!roamer)
        return;
    roamer->is_stopping = true;
    pthread_join(roamer->thread, NULL);
    int tries = 0;
    for (; tries < LAST_TRIES && !settle(roamer, has_survivors); tries++, roamer->search_at = 0)
        pace_sleep(STEP_US << tries);
    if (tries == LAST_TRIES)
        log_error("the processes that this job has left behind stay on the CPU device, where a call that needs the GPU "
                  "waits for ever. End them with \"yonder kill\".");
    destroy(roamer);
}
