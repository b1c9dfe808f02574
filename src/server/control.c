#include "server/control.h"

#include "base/log.h"
#include "base/text.h"
#include "link/servers.h"
#include "server/lease/fit.h"
#include "server/usage/ledger_answers.h"
#include "server/usage/status.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <event2/event.h>
#include <math.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SPARE_SESSIONS = 1024, MOST_UNSENT = 1 << 20, HEARTBEAT_S = 2 };

struct session {
    LIST_ENTRY(session) entry;
    struct control *control;
    struct bufferevent *stream; /* null while the lease's holder is away */
    struct event *grace;        /* null until then */
    struct key key;
    struct lease *lease;
    bool refused;   /* the queued request can no longer be met */
    bool unclaimed; /* it asked with `wait`, and has not confirmed a grant yet */
    /* The recorder's work on the last question, or null. Later questions wait until it is done. */
    struct recorder_job *job;
    struct event *heartbeat;
};

static void drop_lease(struct session *session)
{
    struct lease *lease = session->lease;
    session->lease = NULL;
    session->refused = false;
    if (lease) {
        lease->on_update = NULL;
        lease_table_release(lease);
    }
}

static void stop_waiting_for_job(struct session *session)
{
    if (session->job)
        recorder_cancel(session->job);
    if (session->heartbeat)
        event_free(session->heartbeat);
    session->job = NULL;
    session->heartbeat = NULL;
}

static void close_session(struct session *session)
{
    stop_waiting_for_job(session);
    drop_lease(session);
    LIST_REMOVE(session, entry);
    session->control->session_count--;
    if (session->stream)
        bufferevent_free(session->stream);
    if (session->grace)
        event_free(session->grace);
    explicit_bzero(session, sizeof *session);
    free(session);
}

static void on_grace_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    close_session(context);
}

/* Keeps the lease for a holder that has lost its connection. */
static void await_holder(struct session *session)
{
    stop_waiting_for_job(session);
    if (session->stream)
        bufferevent_free(session->stream);
    session->stream = NULL;
    session->lease->on_update = NULL;
    session->grace = evtimer_new(session->control->events, on_grace_over, session);
    if (!session->grace || evtimer_add(session->grace, &(struct timeval){.tv_sec = net_grace_s()}) < 0)
        close_session(session);
}

static void free_text(const void *text, size_t length, void *unused)
{
    (void)length, (void)unused;
    free((void *)text);
}

/* Takes over the text, which is null if memory was short. A long report is not copied. */
static void say_text(struct session *session, char *text)
{
    struct evbuffer *output = bufferevent_get_output(session->stream);
    if (!text || evbuffer_add_reference(output, text, strlen(text), free_text, NULL) < 0) {
        evbuffer_add_printf(output, "{\"error\":\"is out of memory\"}");
        free(text);
    }
    evbuffer_add(output, "\n", 1);
}

/* Takes over `message`. */
static void say(struct session *session, json_t *message)
{
    say_text(session, json_dumps(message, JSON_COMPACT));
    json_decref(message);
}

static void on_job_done(void *context, char *text)
{
    struct session *session = context;
    session->job = NULL;
    stop_waiting_for_job(session);
    say_text(session, text);
    bufferevent_trigger(session->stream, EV_READ, BEV_TRIG_IGNORE_WATERMARKS | BEV_TRIG_DEFER_CALLBACKS);
}

/* A client gives up on a server that is silent for CONTROL_PATIENCE_US, and a report may take longer. */
static void on_heartbeat(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    say(context, json_pack("{s:b}", "working", true));
}

/* For an answer that a job will give. Returns null, which stands for no answer yet unless the job is null too. */
static json_t *answer_later(struct session *session, struct recorder_job *job)
{
    session->job = job;
    session->heartbeat = job ? event_new(session->control->events, -1, EV_PERSIST, on_heartbeat, session) : NULL;
    if (session->heartbeat)
        event_add(session->heartbeat, &(struct timeval){.tv_sec = HEARTBEAT_S});
    return NULL;
}

static json_t *refusal(const char *reason)
{
    return json_pack("{s:s}", "error", reason);
}

static json_t *malformed(void)
{
    return refusal("does not understand the request. Install the same version of Yonder on both");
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

static bool read_request(json_t *question, struct lease_request *out)
{
    json_int_t gpus = 1, memory = 0, share = 0;
    int exclusive = 0, pack = 0;
    const char *program = "", *job = "";
    json_t *devices = NULL;
    *out = (struct lease_request){0};
    if (json_unpack(question, "{s?I, s?I, s?I, s?b, s?b, s?s, s?s, s?F, s?o}", "gpus", &gpus, "memory", &memory,
                    "share", &share, "exclusive", &exclusive, "pack", &pack, "program", &program, "job", &job,
                    "latency", &out->latency, "devices", &devices) < 0)
        return false;
    out->gpus = (unsigned)gpus;
    out->memory = (uint64_t)memory;
    out->share = (unsigned)share;
    out->exclusive = exclusive;
    out->pack = pack;
    out->latency = fmin(fmax(out->latency, 0), 60);
    text_clean(out->program, sizeof out->program, program);
    text_clean(out->job, sizeof out->job, job);
    return gpus >= 0 && gpus <= UINT16_MAX && memory >= 0 && share >= 0 && share <= 100 &&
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
    if (!read_request(question, &request))
        return malformed();
    struct fit fit;
    lease_table_fit(control->table, session->key.tenant, &request, &fit);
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
    if (!*request.job)
        return offer;
    return answer_later(
        session, answer_with_history(control->metering, offer, session->key.tenant, request.job, on_job_done, session));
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
    say(session, describe_lease(session));
    /* A request that has been refused must not be granted later. The table is walking its queue during this call, so
     * the lease cannot be released here; on_readable does that. */
    session->refused = session->refused || (session->lease->state == LEASE_QUEUED && !session->lease->position);
    if (session->refused)
        bufferevent_trigger(session->stream, EV_READ, BEV_TRIG_IGNORE_WATERMARKS | BEV_TRIG_DEFER_CALLBACKS);
}

static json_t *answer_lease(struct session *session, json_t *question)
{
    struct lease_request request;
    if (session->lease || !read_request(question, &request))
        return malformed();
    struct fit fit;
    bool wait = json_is_true(json_object_get(question, "wait"));
    session->unclaimed = wait;
    session->lease = lease_table_request(session->control->table, &session->key, &request, wait, &fit);
    if (!session->lease)
        return refusal(fit.reason);
    session->lease->on_update = on_update;
    session->lease->context = session;
    net_watch_closely(bufferevent_getfd(session->stream));
    return describe_lease(session);
}

static struct session *find_holder(const struct control *control, const struct lease *lease)
{
    struct session *session = LIST_FIRST(&control->sessions);
    while (session && session->lease != lease)
        session = LIST_NEXT(session, entry);
    return session;
}

static json_t *answer_resume(struct session *session, json_t *question)
{
    const char *token;
    if (session->lease || json_unpack(question, "{s:s}", "token", &token) < 0)
        return malformed();
    struct lease *lease = lease_table_join_by_text(session->control->table, session->key.tenant, token);
    if (!lease)
        return refusal("no longer holds this lease");
    /* The earlier session may still seem alive, if the server has not yet noticed that its connection is broken. */
    struct session *former = find_holder(session->control, lease);
    if (former)
        close_session(former);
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
        struct session *holder = find_holder(control, lease);
        if (holder)
            close_session(holder);
        session->lease = lease;
    }
    if (session->lease)
        workers_note_lease_released(control->workers, session->lease);
    drop_lease(session);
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
    (void)question;
    metering_step(session->control->metering);
    json_t *status = status_describe(session->control->metering, is_admin(session) ? NULL : session->key.tenant);
    json_object_set_new(status, "id", json_string(session->control->id));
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
    return answer_later(
        session, answer_with_usage(session->control->metering, session->control->id, &query, on_job_done, session));
}

static json_t *answer_drain(struct session *session, json_t *question)
{
    int draining;
    if (json_unpack(question, "{s:b}", "draining", &draining) < 0)
        return malformed();
    if (!is_admin(session))
        return refusal("may be drained only by a tenant with \"admin = yes\"");
    struct lease_table *table = session->control->table;
    if (table->draining != draining)
        log_warn("tenant \"%s\" has told this server to %s.", session->key.tenant, draining ? "drain" : "resume");
    table->draining = draining;
    lease_table_review(table);
    int leases = 0;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry)
        leases += lease->state == LEASE_ACTIVE;
    return json_pack("{s:s, s:i}", "id", session->control->id, "leases", leases);
}

static json_t *answer(struct session *session, json_t *question)
{
    static const struct {
        const char *name;
        json_t *(*answer)(struct session *session, json_t *question);
    } operations[] = {
        {"offer", answer_offer},     {"lease", answer_lease},   {"report", answer_report},
        {"release", answer_release}, {"status", answer_status}, {"usage", answer_usage},
        {"drain", answer_drain},     {"resume", answer_resume}, {"gone", answer_gone},
    };
    session->unclaimed = false;
    const char *name = json_string_value(json_object_get(question, "ask"));
    for (size_t i = 0; name && i < sizeof operations / sizeof *operations; i++)
        if (strcmp(name, operations[i].name) == 0)
            return operations[i].answer(session, question);
    return malformed();
}

static void on_readable(struct bufferevent *stream, void *context)
{
    struct session *session = context;
    if (session->refused)
        drop_lease(session);
    struct evbuffer *input = bufferevent_get_input(stream);
    size_t length;
    bool excessive = false;
    for (char *line; !excessive && !session->job && (line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF));
         free(line)) {
        excessive = length > PROTOCOL_MAX_QUESTION || evbuffer_get_length(bufferevent_get_output(stream)) > MOST_UNSENT;
        json_t *question = excessive ? NULL : json_loadb(line, length, 0, NULL);
        json_t *reply = answer(session, question);
        if (!session->job)
            say(session, reply);
        json_decref(question);
    }
    if (excessive || evbuffer_get_length(input) > PROTOCOL_MAX_QUESTION) {
        log_info("closed a session of tenant \"%s\", which sent too much.", session->key.tenant);
        close_session(session);
    }
}

static void on_end(struct bufferevent *stream, short what, void *context)
{
    (void)stream;
    struct session *session = context;
    ERR_clear_error();
    if (!(what & (BEV_EVENT_EOF | BEV_EVENT_ERROR)))
        return;
    /* A client that waits at several servers takes one grant and just closes its other sessions, so a grant that it has
     * not confirmed is not kept for it. */
    const struct lease *lease = session->lease;
    bool wanted = lease && lease->state == LEASE_ACTIVE && (!session->unclaimed || lease->workers || lease->processes);
    if (wanted)
        await_holder(session);
    else
        close_session(session);
}

bool control_is_full(const struct control *control)
{
    return control->session_count >= control->table->config->max_clients + SPARE_SESSIONS;
}

void control_add(struct control *control, int fd, SSL *ssl, const struct key *key)
{
    struct session *session = malloc(sizeof *session);
    if (!session) {
        SSL_free(ssl);
        close(fd);
        return;
    }
    *session = (struct session){.control = control, .key = *key};
    session->stream =
        bufferevent_openssl_socket_new(control->events, fd, ssl, BUFFEREVENT_SSL_OPEN, BEV_OPT_CLOSE_ON_FREE);
    if (!session->stream) {
        close(fd); /* it has freed the rest */
        free(session);
        return;
    }
    LIST_INSERT_HEAD(&control->sessions, session, entry);
    control->session_count++;
    bufferevent_setcb(session->stream, on_readable, NULL, on_end, session);
    if (bufferevent_enable(session->stream, EV_READ | EV_WRITE) < 0)
        close_session(session);
}

void control_await_holder(struct control *control, struct lease *lease)
{
    struct session *session = malloc(sizeof *session);
    if (!session)
        return;
    *session = (struct session){.control = control, .key = lease->key, .lease = lease};
    lease->references++;
    LIST_INSERT_HEAD(&control->sessions, session, entry);
    control->session_count++;
    await_holder(session);
}

void control_close(struct control *control, const struct tenant_table *tenants)
{
    for (struct session *session = LIST_FIRST(&control->sessions), *next; session; session = next) {
        next = LIST_NEXT(session, entry);
        if (!tenants || !tenants_has_key(tenants, &session->key))
            close_session(session);
    }
}
