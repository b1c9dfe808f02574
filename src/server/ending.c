#include "server/ending.h"

#include "base/deadline.h"
#include "base/parse/duration.h"
#include "server/session.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdio.h>

enum {
    CHECK_PERIOD_US = 500000,
    /* A script that starts its program again this soon after its worker was killed keeps the lease. */
    RESTART_US = 1500000,
};

void ending_end_lease(struct control *control, struct lease *lease, enum ending_cause cause, const char *reason)
{
    if (*lease->end_reason)
        return;
    struct lease_table *table = control->table;
    char notice[sizeof(struct admission_reply){0}.reason];
    snprintf(lease->end_reason, sizeof lease->end_reason, "%s", reason);
    snprintf(notice, sizeof notice, "has ended lease %" PRId64 ": %s", lease->id, lease->end_reason);
    table->counters.endings[cause]++;
    reasons_note(&table->reasons, lease->key.tenant, lease->token, "%s", notice);
    /* A server that starts before the workers are dead must not take the lease up again. */
    state_drop_lease(table->state, lease->id);
    workers_kill(control->workers, lease, notice);
    struct session *holder = session_find_holder(control, lease);
    if (holder)
        session_say_and_close(holder, json_pack("{s:s}", "ended", notice));
}

bool ending_hand_over(void *context, struct lease *lease, const char *server)
{
    struct control *control = context;
    snprintf(lease->end_reason, sizeof lease->end_reason, "it has moved to %.200s", server);
    reasons_note_move(&control->table->reasons, lease->key.tenant, lease->token, server);
    state_drop_lease(control->table->state, lease->id);
    workers_release_observers(control->workers, lease);
    struct session *holder = session_find_holder(control, lease);
    if (holder)
        session_say_and_close(holder, json_pack("{s:s}", "moved", server));
    return holder != NULL;
}

/* An ended lease stays in the table until metering frees it, so these loops may end the lease that they are at. */

void ending_revoke(struct control *control)
{
    struct lease *lease;
    TAILQ_FOREACH (lease, &control->table->leases, entry)
        if (lease->state == LEASE_ACTIVE && !tenants_has_key(&control->table->config->tenants, &lease->key))
            ending_end_lease(control, lease, ENDING_REVOKED, "the server's operator has revoked its key");
}

static void check_limits(struct control *control, struct lease *lease)
{
    const struct drain *drain = &control->table->drain;
    const struct tenant *tenant = tenants_find(&control->table->config->tenants, lease->key.tenant);
    char reason[LEASE_REASON_SIZE];
    if (drain->deadline && pace_wall_clock() >= drain->deadline) {
        ending_end_lease(control, lease, ENDING_DRAIN, *drain->reason ? drain->reason : "the server is drained");
    } else if (lease->workers_killed_at && deadline_left(lease->workers_killed_at + RESTART_US) == 0) {
        ending_end_lease(control, lease, ENDING_WORKERS_KILLED, "its workers were killed on the server");
    } else if (lease->residence.is_misfit) {
        ending_end_lease(control, lease, ENDING_RANK_MEMORY,
                         "its NCCL rank does not fit on the device beside other ranks, and ranks that take turns can "
                         "wait for each other for ever. Run it with --exclusive or --share, and --wait");
    } else if (tenant && tenant->max_time && lease->seconds_before + lease->total.lease_seconds >= tenant->max_time) {
        snprintf(reason, sizeof reason, "it has reached its tenant's max-time of %s", DURATION_TEXT(tenant->max_time));
        ending_end_lease(control, lease, ENDING_MAX_TIME, reason);
    } else if (tenant && tenant->idle_timeout &&
               (double)(lease->metered_until - lease->active_at) / 1e6 >= tenant->idle_timeout) {
        snprintf(reason, sizeof reason, "it has not used CUDA for its tenant's idle-timeout of %s",
                 DURATION_TEXT(tenant->idle_timeout));
        ending_end_lease(control, lease, ENDING_IDLE_TIMEOUT, reason);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct control *control = context;
    struct lease *lease;
    TAILQ_FOREACH (lease, &control->table->leases, entry)
        if (lease->state == LEASE_ACTIVE)
            check_limits(control, lease);
}

bool ending_start(struct control *control)
{
    control->limits_timer = event_new(control->events, -1, EV_PERSIST, on_timer, control);
    return control->limits_timer &&
           event_add(control->limits_timer, &(struct timeval){.tv_usec = CHECK_PERIOD_US}) == 0;
}

void ending_stop(struct control *control)
{
    if (control->limits_timer)
        event_free(control->limits_timer);
    control->limits_timer = NULL;
}
