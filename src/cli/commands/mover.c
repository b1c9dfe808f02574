#include "cli/commands/mover.h"

#include "base/log.h"
#include "base/options.h"
#include "base/parse/duration.h"
#include "base/text.h"
#include "cli/support/table.h"
#include "job/pool_options.h"
#include "pool/move_request.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_TARGETS = 8, MOST_TRIES = 3 };

/* --server names where the leases are, so it is set aside while the list of targets is read. */
int mover_open(struct mover *mover)
{
    *mover = (struct mover){0};
    if (option_switch(OPTION_JSON, &mover->json) < 0)
        return -EINVAL;
    if (!duration_parse(option_text(OPTION_PATIENCE), &mover->patience_seconds))
        return option_refuse(OPTION_PATIENCE, DURATION_ADVICE);
    const char *sources = option_flag(OPTION_SERVER), *targets = option_flag(OPTION_TO);
    option_set(OPTION_SERVER, targets);
    int status = -EINVAL;
    if (!servers_are_set() || (targets && strchr(targets, '/')))
        log_error("name the whole servers to move to with --to.");
    else
        status = pool_read_options(&mover->targets);
    option_set(OPTION_SERVER, sources);
    return status;
}

void mover_close(struct mover *mover)
{
    pool_config_fini(&mover->targets);
}

/* ---- Choosing */

static double load_of(const json_t *status)
{
    const json_t *devices = json_object_get(status, "devices");
    double leases = 0;
    for (size_t i = 0; i < json_array_size(devices); i++)
        leases += (double)field_count(json_array_get(devices, i), "leases");
    return json_array_size(devices) ? leases / (double)json_array_size(devices) : 0;
}

static bool has_kind(const json_t *status, const char *name)
{
    const json_t *devices = json_object_get(status, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++)
        if (strcmp(field_text(json_array_get(devices, i), "name"), name) == 0)
            return true;
    return false;
}

/* Removes and returns the server with the fewest leases for its devices, of those that could take the lease. If it is
 * the first try and none could, any will do, so that its refusal gives the reason. */
static json_t *take_best(json_t *servers, const json_t *source, const json_t *lease, bool is_first)
{
    size_t device = (size_t)json_integer_value(json_array_get(json_object_get(lease, "devices"), 0)), best = SIZE_MAX;
    const char *kind = field_text(json_array_get(json_object_get(source, "devices"), device), "name");
    double least = INFINITY;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        if (*field_text(server, "error") || strcmp(field_text(server, "server"), field_text(source, "server")) == 0)
            continue;
        bool could = has_kind(server, kind) && !json_is_true(json_object_get(server, "draining"));
        double load = could ? load_of(server) : is_first ? DBL_MAX : INFINITY;
        best = load < least ? i : best;
        least = fmin(least, load);
    }
    json_t *server = json_incref(json_array_get(servers, best));
    json_array_remove(servers, best);
    return server;
}

/* ---- Moving */

static json_t *try_target(const struct mover *mover, const json_t *source, const json_t *lease, const char *target)
{
    struct net_name server = {0};
    net_parse_name(field_text(source, "server"), &server);
    json_t *outcome =
        move_request(&mover->targets.settings, &server,
                     json_pack("{s:s, s:O, s:s, s:f}", "ask", "move", "lease", json_object_get(lease, "lease"), "to",
                               target, "patience", mover->patience_seconds));
    json_object_set_new(outcome, "to", json_string(target));
    return outcome;
}

static json_t *try_targets(const struct mover *mover, const json_t *source, const json_t *lease)
{
    json_t *question = json_pack("{s:s}", "ask", "status"), *servers = fanout_ask_all(&mover->targets, question);
    json_t *outcome =
        json_pack("{s:s, s:s, s:b}", "state", "failed", "reason", "no other server has answered", "elsewhere", true);
    fanout_warn_of_failures(servers);
    json_t *target;
    for (int count = 0; count < MOST_TARGETS && json_is_true(json_object_get(outcome, "elsewhere")) &&
                        (target = take_best(servers, source, lease, count == 0));
         count++) {
        for (int tries = 0; tries == 0 || (tries < MOST_TRIES && move_is_in_state(outcome, "failed") &&
                                           json_is_true(json_object_get(outcome, "again")));
             tries++) {
            json_decref(outcome);
            outcome = try_target(mover, source, lease, field_text(target, "server"));
        }
        json_decref(target);
    }
    json_decref(question);
    json_decref(servers);
    return outcome;
}

static void report(const json_t *outcome, unsigned long long id, const char *from)
{
    const char *reason = field_text(outcome, "reason");
    int length = (int)strlen(reason) - (*reason && reason[strlen(reason) - 1] == '.');
    if (move_is_in_state(outcome, "moved"))
        printf("Lease %llu on %s is now lease %llu on %s. It sent %s in %.2f s, and stood still for %.3f s.\n", id,
               from, field_count(outcome, "lease"), field_text(outcome, "to"), SIZE_TEXT(field_count(outcome, "bytes")),
               json_number_value(json_object_get(outcome, "seconds")),
               json_number_value(json_object_get(outcome, "pause_seconds")));
    else if (move_is_in_state(outcome, "ended"))
        printf("Lease %llu on %s has ended meanwhile.\n", id, from);
    else if (move_is_in_state(outcome, "failed"))
        log_error("lease %llu stays on %s: %.*s.", id, from, length, reason);
    else
        log_error("%.*s. \"yonder status\" shows where lease %llu is.", length, reason, id);
}

enum lease_fate mover_move(const struct mover *mover, const json_t *source, const json_t *lease)
{
    json_t *outcome = try_targets(mover, source, lease);
    enum lease_fate fate = move_is_in_state(outcome, "moved")   ? LEASE_MOVED
                           : move_is_in_state(outcome, "ended") ? LEASE_OVER
                                                                : LEASE_STAYS;
    json_object_del(outcome, "elsewhere");
    json_object_del(outcome, "again");
    if (mover->json && json_dumpf(outcome, stdout, JSON_INDENT(2)) == 0)
        putchar('\n');
    else
        report(outcome, field_count(lease, "lease"), field_text(source, "server"));
    fflush(stdout);
    json_decref(outcome);
    return fate;
}
