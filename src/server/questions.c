#include "server/questions.h"

#include "base/log.h"
#include "base/parse/duration.h"
#include "base/text.h"
#include "link/servers.h"
#include "pool/request.h"
#include "pool/roaming.h"
#include "server/ending.h"
#include "server/lease/fit.h"
#include "server/lease/swap.h"
#include "server/usage/kernel_times.h"
#include "server/usage/ledger_answers.h"
#include "server/usage/status.h"

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <math.h>
#include <string.h>

static json_t *refusal(const char *reason)
{
    return json_pack("{s:s}", "error", reason);
}

static json_t *malformed(void)
{
    return refusal("does not understand the request. Install the same version of Yonder on both");
}

static bool is_set(const json_t *question, const char *name)
{
    return json_is_true(json_object_get(question, name));
}

static bool is_admin(const struct session *session)
{
    const struct tenant *tenant = tenants_find(&session->control->table->config->tenants, session->key.tenant);
    return tenant && tenant->admin;
}

static bool read_devices(const json_t *numbers, struct device_list *list)
{
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        const json_t *number = json_array_get(numbers, i);
        json_int_t device = json_is_integer(number) ? json_integer_value(number) : -1;
        if (device < 0 || device >= ACCOUNT_MAX_DEVICES || memchr(list->numbers, (int)device, list->count))
            return false;
        list->numbers[list->count++] = (uint8_t)device;
    }
    return !numbers || json_is_array(numbers);
}

/* It is a number, or else an object that has the spill too. */
static bool read_memory(json_t *field, struct lease_request *out)
{
    json_int_t memory = json_integer_value(field), spill = 0;
    if (field && !json_is_integer(field) && json_unpack(field, "{s:I, s:I}", "device", &memory, "spill", &spill) < 0)
        return false;
    out->memory = (uint64_t)memory;
    out->spill = (uint64_t)spill;
    return memory >= 0 && out->spill <= MOST_SPILL && (memory || !spill);
}

/* A request that states no priority gets the normal one, unless its tenant may have only the low. */
static bool read_request(const struct session *session, json_t *question, struct lease_request *out)
{
    const struct tenant *tenant = tenants_find(&session->control->table->config->tenants, session->key.tenant);
    json_int_t gpus = 1, share = 0;
    int exclusive = 0, pack = 0, implicit = 0;
    const char *program = "", *job = "", *priority = tenant && tenant->priority == PRIORITY_LOW ? "low" : "normal";
    json_t *devices = NULL, *memory = NULL;
    *out = (struct lease_request){0};
    if (json_unpack(question, "{s?I, s?o, s?I, s?b, s?b, s?s, s?s, s?F, s?o, s?b, s?s}", "gpus", &gpus, "memory",
                    &memory, "share", &share, "exclusive", &exclusive, "pack", &pack, "program", &program, "job", &job,
                    "latency", &out->latency, "devices", &devices, "implicit", &implicit, "priority", &priority) < 0 ||
        !priority_parse(priority, &out->priority))
        return false;
    out->gpus = (unsigned)gpus;
    out->share = (unsigned)share;
    out->exclusive = exclusive;
    out->pack = pack;
    out->has_peers = is_set(question, "peers");
    out->implicit = implicit;
    out->owner = owner_from_json(json_object_get(question, "owner"));
    out->latency = fmin(fmax(out->latency, 0), 60);
    text_clean(out->program, sizeof out->program, program);
    text_clean(out->job, sizeof out->job, job);
    return gpus >= 0 && gpus <= UINT16_MAX && read_memory(memory, out) && share >= 0 && share <= 100 &&
           read_devices(devices, &out->devices);
}

static json_t *list_devices(const struct device_list *list)
{
    json_t *numbers = json_array();
    for (unsigned i = 0; i < list->count; i++)
        json_array_append_new(numbers, json_integer(list->numbers[i]));
    return numbers;
}

static json_t *answer_offer(struct session *session, json_t *question)
{
    struct control *control = session->control;
    const struct inventory *inventory = &control->table->config->inventory;
    struct lease_request request;
    if (!read_request(session, question, &request))
        return malformed();
    struct fit fit;
    lease_table_fit(control->table, session->key.tenant, &request, &fit);
    /* A client that cannot use the offer asks for no lease, so this is where it is turned away. */
    if (!is_set(question, "trial") && !fit_wanted(&request, is_set(question, "wait") ? fit.possible : fit.available))
        control->table->counters.refusals[fit.cause]++;
    /* A run is as slow as the most crowded of its devices, so the offer describes the last that it would get. */
    unsigned taken = request.gpus && request.gpus < fit.devices.count ? request.gpus : fit.devices.count;
    unsigned device = taken ? fit.devices.numbers[taken - 1] : 0;
    const char *name = inventory->devices[device].name;
    struct occupancy all = lease_table_occupancy(control->table, device, NULL);
    json_t *offer =
        json_pack("{s:s, s:s, s:s, s:i, s:i, s:o, s:s, s:i, s:f, s:f, s:f, s:s?}", "id", control->id, "kind",
                  inventory_kind_name(inventory), "device", name, "available", fit.available, "possible", fit.possible,
                  "devices", list_devices(&fit.devices), "reason", fit.reason, "leases", all.leases, "load", all.load,
                  "utilisation", all.utilisation, "idle_watts", metering_idle_watts(control->metering, device),
                  "energy_source", energy_source_name(control->metering->devices[device].energy.source));
    json_object_set_new(offer, "draining", json_boolean(control->table->drain.is_on));
    json_object_set_new(offer, "swaps", json_boolean(fit.swaps));
    if (!*request.job)
        return offer;
    return session_answer_later(session, answer_with_history(control->metering, offer, session->key.tenant, request.job,
                                                             session_on_job_done, session));
}

static json_t *describe_lease(struct session *session)
{
    const struct lease *lease = session->lease;
    if (lease->state == LEASE_QUEUED && lease->position)
        return json_pack("{s:i}", "position", lease->position);
    if (lease->state == LEASE_QUEUED) {
        struct fit fit;
        lease_table_fit(lease->table, lease->key.tenant, &lease->request, &fit);
        return refusal(fit.reason);
    }
    workers_expect_client(session->control->workers);
    char token[SERVERS_TOKEN_TEXT_SIZE];
    servers_format_token(lease->token, token);
    return json_pack("{s:s, s:I, s:o}", "token", token, "lease", (json_int_t)lease->id, "devices",
                     list_devices(&lease->devices));
}

static void on_update(void *context)
{
    struct session *session = context;
    session_say(session, describe_lease(session));
    /* A request that has been refused must not be granted later. The table is walking its queue during this call, so
     * the lease cannot be released here; on_readable does that. */
    session->refused = session->refused || (session->lease->state == LEASE_QUEUED && !session->lease->position);
    if (session->refused)
        bufferevent_trigger(session->stream, EV_READ, BEV_TRIG_IGNORE_WATERMARKS | BEV_TRIG_DEFER_CALLBACKS);
}

/* A lease that is to move here keeps its token, by which its holder and its processes know it. */
static json_t *answer_arrival(struct session *session, json_t *question, const struct lease_request *request)
{
    struct lease_table *table = session->control->table;
    const char *text, *model;
    double held;
    int roaming = ROAM_OFF;
    uint8_t token[PROTOCOL_TOKEN_SIZE];
    if (json_unpack(question, "{s:s, s:s, s:F, s?i}", "token", &text, "model", &model, "held", &held, "roaming",
                    &roaming) < 0 ||
        !servers_parse_token(text, token) || roaming < ROAM_OFF || roaming > ROAM_AWAY)
        return malformed();
    if (roaming == ROAM_AWAY && table->config->inventory.kind != DEVICE_CPU)
        return refusal("does not serve the CPU device");
    struct lease *same = lease_table_join(table, session->key.tenant, token);
    if (same) {
        lease_table_release(same);
        return refusal("has that lease already");
    }
    struct lease_request wanted = *request;
    struct fit fit;
    wanted.gpus = 0;
    lease_table_fit(table, session->key.tenant, &wanted, &fit);
    wanted.gpus = request->gpus;
    for (unsigned i = 0; i < fit.available && wanted.devices.count < wanted.gpus; i++)
        if (strcmp(table->config->inventory.devices[fit.devices.numbers[i]].name, model) == 0)
            wanted.devices.numbers[wanted.devices.count++] = fit.devices.numbers[i];
    if (wanted.devices.count < wanted.gpus && fit.available >= wanted.gpus)
        return refusal("has too few free devices of the lease's kind");
    if (wanted.devices.count < wanted.gpus)
        wanted.devices.count = 0;
    if (!(session->lease = lease_table_request(table, &session->key, &wanted, false, &fit)))
        return refusal(fit.reason);
    memcpy(session->lease->token, token, sizeof token);
    session->lease->account->roam.state = (uint32_t)roaming;
    session->lease->seconds_before = fmax(held, 0);
    session->is_provisional = true;
    reasons_forget(&table->reasons, session->key.tenant, token);
    state_save_lease(table->state, session->lease);
    return describe_lease(session);
}

static json_t *answer_lease(struct session *session, json_t *question)
{
    struct lease_request request;
    if (session->lease || !read_request(session, question, &request))
        return malformed();
    if (json_object_get(question, "token"))
        return answer_arrival(session, question, &request);
    struct fit fit;
    bool wait = is_set(question, "wait");
    session->unclaimed = wait;
    session->lease = lease_table_request(session->control->table, &session->key, &request, wait, &fit);
    if (!session->lease)
        return refusal(fit.reason);
    session->lease->on_update = on_update;
    session->lease->context = session;
    net_watch_closely(bufferevent_getfd(session->stream));
    return describe_lease(session);
}

/* The answer for a token whose lease has moved, or null. */
static json_t *forward(const struct session *session, const char *text)
{
    uint8_t token[PROTOCOL_TOKEN_SIZE];
    const char *server = servers_parse_token(text, token)
                             ? reasons_find_move(&session->control->table->reasons, session->key.tenant, token)
                             : NULL;
    return server ? json_pack("{s:s}", "moved", server) : NULL;
}

/* For a token that leads to no active lease. If the server ended it, the answer has the reason in `field`. */
static json_t *refuse_token(const struct session *session, const char *text, const char *field)
{
    uint8_t token[PROTOCOL_TOKEN_SIZE];
    const char *reason = servers_parse_token(text, token)
                             ? reasons_find(&session->control->table->reasons, session->key.tenant, token)
                             : NULL;
    return reason ? json_pack("{s:s}", field, reason) : refusal("no longer holds this lease");
}

static json_t *answer_resume(struct session *session, json_t *question)
{
    const char *token;
    if (session->lease || json_unpack(question, "{s:s}", "token", &token) < 0)
        return malformed();
    struct lease *lease = lease_table_join_by_text(session->control->table, session->key.tenant, token);
    if (!lease)
        return refuse_token(session, token, "ended");
    /* The earlier session may still seem alive, if the server has not yet noticed that its connection is broken. */
    struct session *former = session_find_holder(session->control, lease);
    if (former)
        session_close(former);
    session->lease = lease;
    lease->on_update = on_update;
    lease->context = session;
    net_watch_closely(bufferevent_getfd(session->stream));
    return describe_lease(session);
}

static json_t *answer_report(struct session *session, json_t *question)
{
    struct lease *lease = session->lease;
    if (!lease || json_unpack(question, "{s?i}", "status", &lease->status) < 0)
        return malformed();
    session->is_provisional = false;
    const struct tenant *tenant = tenants_find(&lease->table->config->tenants, session->key.tenant);
    bool excludes = lease->request.exclusive || lease->request.share || lease->claims[0].memory || tenant->gpus;
    return json_pack("{s:b}", "occupied", excludes && lease->workers > 0);
}

/* With a token, it is the lease's watchdog that asks, for a holder that has died. */
static json_t *answer_release(struct session *session, json_t *question)
{
    struct control *control = session->control;
    const char *token = NULL;
    if (json_unpack(question, "{s?s}", "token", &token) < 0 || (token && session->lease))
        return malformed();
    struct lease *lease = token ? lease_table_join_by_text(control->table, session->key.tenant, token) : NULL;
    if (lease) {
        struct session *holder = session_find_holder(control, lease);
        if (holder)
            session_close(holder);
        session->lease = lease;
    }
    session->is_provisional = is_set(question, "cancelled");
    if (session->lease)
        workers_note_lease_released(control->workers, session->lease);
    session_drop_lease(session);
    return json_object();
}

static json_t *answer_gone(struct session *session, json_t *question)
{
    const char *token, *ticket_text;
    uint8_t ticket[PROTOCOL_TICKET_SIZE];
    if (json_unpack(question, "{s:s, s:s}", "token", &token, "ticket", &ticket_text) < 0 ||
        !servers_parse_token(ticket_text, ticket))
        return malformed();
    struct lease *lease = lease_table_join_by_text(session->control->table, session->key.tenant, token);
    if (lease) {
        workers_release_by_ticket(session->control->workers, lease, ticket);
        lease_table_release(lease);
    }
    return json_object();
}

static json_t *answer_status(struct session *session, json_t *question)
{
    metering_step(session->control->metering);
    json_t *status = status_describe(session->control->metering, is_admin(session) ? NULL : session->key.tenant);
    json_object_set_new(status, "id", json_string(session->control->id));
    const char *cluster = json_string_value(json_object_get(question, "cluster"));
    if (cluster)
        status_add_outside(status, session->control->table, cluster);
    return status;
}

static json_t *answer_usage(struct session *session, json_t *question)
{
    int by, group = GROUP_TENANT;
    json_int_t since, until;
    const char *tenant = NULL;
    if (json_unpack(question, "{s:i, s?i, s:I, s:I, s?s}", "by", &by, "group", &group, "since", &since, "until", &until,
                    "tenant", &tenant) < 0 ||
        by < 0 || by > PERIOD_TOTAL || group < 0 || group > GROUP_MODEL)
        return malformed();
    if (!is_admin(session)) {
        if (tenant && strcmp(tenant, session->key.tenant) != 0)
            return refusal("shows another tenant's usage only to a tenant with \"admin = yes\"");
        tenant = session->key.tenant;
    }
    const struct ledger_query query = {(enum period)by, (enum grouping)group, since, until, tenant};
    return session_answer_later(session, answer_with_usage(session->control->metering, session->control->id, &query,
                                                           session_on_job_done, session));
}

static json_t *answer_describe(struct session *session, json_t *question)
{
    const char *token;
    if (json_unpack(question, "{s:s}", "token", &token) < 0)
        return malformed();
    struct control *control = session->control;
    struct lease *lease = lease_table_join_by_text(control->table, session->key.tenant, token);
    if (!lease)
        return refuse_token(session, token, "error");
    metering_step(control->metering);
    json_t *description =
        status_describe_lease(control->metering, lease, is_admin(session) ? NULL : session->key.tenant);
    lease_table_release(lease);
    return description;
}

/* Returns the lease that the question names by its number, or null. Another tenant's is found only for an
 * administrator, so that others cannot even tell whether it exists. */
static struct lease *find_numbered(const struct session *session, const json_t *question)
{
    struct lease *lease =
        lease_table_find(session->control->table, json_integer_value(json_object_get(question, "lease")));
    return lease && (is_admin(session) || strcmp(lease->key.tenant, session->key.tenant) == 0) ? lease : NULL;
}

/* Even an administrator joins only its own tenant's leases: a process under a lease can reach that tenant's data. */
static json_t *answer_attach(struct session *session, json_t *question)
{
    const struct lease *lease = find_numbered(session, question);
    if (!lease)
        return refusal("has no such lease of this tenant");
    if (strcmp(lease->key.tenant, session->key.tenant) != 0)
        return refusal("lets only a lease's own tenant attach to it");
    char token[SERVERS_TOKEN_TEXT_SIZE];
    servers_format_token(lease->token, token);
    return *lease->end_reason ? refuse_token(session, token, "error") : json_pack("{s:s}", "token", token);
}

/* Gives `tenant "ops" (ann@node1) DEED: REASON`, where the person and the reason are as the question claims. */
static void describe_deed(const struct session *session, const json_t *question, const char *deed,
                          char text[LEASE_REASON_SIZE])
{
    struct owner asker = owner_from_json(json_object_get(question, "owner"));
    const char *reason = json_string_value(json_object_get(question, "reason"));
    char whole[2 * LEASE_REASON_SIZE];
    snprintf(whole, sizeof whole, "tenant \"%s\" (%s@%.*s) %s%s%s", session->key.tenant, asker.user,
             (int)strcspn(asker.host, "."), asker.host, deed, reason ? ": " : "", reason ? reason : "");
    text_clean(text, LEASE_REASON_SIZE, whole);
}

static json_t *answer_kill(struct session *session, json_t *question)
{
    /* A session that holds a lease could end its own, and would be closed under the caller. */
    if (session->lease)
        return malformed();
    struct lease *lease = find_numbered(session, question);
    if (!lease)
        return refusal("has no such lease of this tenant");
    char reason[LEASE_REASON_SIZE];
    describe_deed(session, question, "killed it", reason);
    ending_end_lease(session->control, lease, ENDING_KILL, reason);
    return json_object();
}

/* The answer does not wait for the swap. It has the count that `status` will pass once that is done. */
static json_t *answer_suspend(struct session *session, json_t *question)
{
    struct lease *lease = find_numbered(session, question);
    if (!lease)
        return refusal("has no such lease of this tenant");
    metering_step(session->control->metering);
    const char *problem = swap_suspend(lease);
    return problem ? refusal(problem)
                   : json_pack("{s:I, s:b}", "swaps", (json_int_t)lease->residence.swaps, "suspending",
                               lease->residence.is_suspending && !lease->residence.left_at);
}

/* A lease keeps its kind of device, unless it roams and the question says so. */
static bool read_roaming(const struct lease *lease, json_t *roam, struct destination *to)
{
    uint32_t state = lease->account->roam.state;
    to->model = lease->table->config->inventory.devices[lease->claims[0].device].name;
    to->roaming = state <= ROAM_AWAY ? state : ROAM_OFF;
    if (!roam)
        return true;
    int is_away;
    if (to->roaming == ROAM_OFF || lease->devices.count != 1 ||
        json_unpack(roam, "{s:s, s:b}", "model", &to->model, "away", &is_away) < 0)
        return false;
    to->roaming = is_away ? ROAM_AWAY : ROAM_HOME;
    return true;
}

/* The answer does not wait for the move. It has the number by which to ask how that has gone. */
static json_t *answer_move(struct session *session, json_t *question)
{
    struct lease *lease = find_numbered(session, question);
    const char *to;
    double patience;
    struct destination target;
    if (json_unpack(question, "{s:s, s:F}", "to", &to, "patience", &patience) < 0 ||
        net_parse_name(to, &target.server) < 0)
        return malformed();
    if (!lease)
        return refusal("has no such lease of this tenant");
    if (!read_roaming(lease, json_object_get(question, "roam"), &target))
        return refusal("changes a lease's kind of device only for \"yonder run --roam\"");
    metering_step(session->control->metering);
    return moves_start(session->control->moves, lease, &target, fmin(fmax(patience, 0), 86400));
}

static json_t *answer_moving(struct session *session, json_t *question)
{
    json_t *progress = moves_describe(session->control->moves, json_integer_value(json_object_get(question, "move")),
                                      is_admin(session) ? NULL : session->key.tenant);
    return progress ? progress : refusal("knows of no such move");
}

static json_t *answer_roam(struct session *session, json_t *question)
{
    const char *token = json_string_value(json_object_get(question, "token"));
    struct lease *lease = token ? lease_table_join_by_text(session->control->table, session->key.tenant, token) : NULL;
    if (!lease)
        return token ? refuse_token(session, token, "error") : malformed();
    struct recorder_job *job = answer_with_progress(session->control->metering, lease, session_on_job_done, session);
    lease_table_release(lease);
    return session_answer_later(session, job);
}

static json_t *answer_kernels(struct session *session, json_t *question)
{
    const json_t *kernels = json_object_get(question, "kernels");
    if (!json_is_array(kernels) || json_array_size(kernels) > ROAMING_MOST_KERNELS)
        return malformed();
    const char *model = json_string_value(json_object_get(question, "model"));
    return session_answer_later(session, answer_with_kernel_times(session->control->metering, session->key.tenant,
                                                                  model, kernels, session_on_job_done, session));
}

/* Without a "deadline", in seconds from now, a drain keeps the one that it has. */
static json_t *answer_drain(struct session *session, json_t *question)
{
    int draining;
    double seconds = -1;
    if (json_unpack(question, "{s:b, s?F}", "draining", &draining, "deadline", &seconds) < 0)
        return malformed();
    if (!is_admin(session))
        return refusal("may be drained only by a tenant with \"admin = yes\"");
    struct lease_table *table = session->control->table;
    if (table->drain.is_on != draining)
        log_warn("tenant \"%s\" has told this server to %s.", session->key.tenant, draining ? "drain" : "resume");
    if (!draining)
        table->drain = (struct drain){0};
    table->drain.is_on = draining;
    if (draining && seconds >= 0) {
        table->drain.deadline = pace_wall_clock() + seconds;
        describe_deed(session, question, "drained the server, and the deadline has passed", table->drain.reason);
        log_warn("the leases that are left in %s will be ended.", DURATION_TEXT(seconds));
    }
    bool saved = state_save_drain(table->state, &table->drain);
    lease_table_review(table);
    int leases = 0;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry)
        leases += lease->state == LEASE_ACTIVE;
    return json_pack("{s:s, s:i, s:b}", "id", session->control->id, "leases", leases, "saved", saved);
}

json_t *questions_answer(struct session *session, json_t *question)
{
    static const struct {
        const char *name;
        json_t *(*answer)(struct session *session, json_t *question);
    } operations[] = {
        {"offer", answer_offer},       {"lease", answer_lease},     {"report", answer_report},
        {"release", answer_release},   {"status", answer_status},   {"usage", answer_usage},
        {"drain", answer_drain},       {"resume", answer_resume},   {"gone", answer_gone},
        {"describe", answer_describe}, {"attach", answer_attach},   {"kill", answer_kill},
        {"suspend", answer_suspend},   {"move", answer_move},       {"moving", answer_moving},
        {"roam", answer_roam},         {"kernels", answer_kernels},
    };
    session->unclaimed = false;
    const char *name = json_string_value(json_object_get(question, "ask"));
    const char *token = json_string_value(json_object_get(question, "token"));
    json_t *moved = name && token && strcmp(name, "lease") != 0 ? forward(session, token) : NULL;
    if (moved)
        return moved;
    for (size_t i = 0; name && i < sizeof operations / sizeof *operations; i++)
        if (strcmp(name, operations[i].name) == 0)
            return operations[i].answer(session, question);
    return malformed();
}
