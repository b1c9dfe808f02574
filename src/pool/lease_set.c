#include "pool/lease_set.h"

#include "base/log.h"
#include "base/pace.h"
#include "base/text.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_QUEUES = 16,
    VACATING_US = 5000000,
    VACATING_POLL_US = 5000,
    REJOIN_MS = 100,
    LATE_REJOIN_MS = 2000,
    RETRY_US = 250000
};

static json_t *ask_for(const struct search *search, const struct candidate *candidate, unsigned gpus, bool wait)
{
    json_t *question = request_to_json(search->request, "lease");
    json_object_update_new(question, json_pack("{s:i, s:b, s:f, s:O}", "gpus", search->goal.gpus ? gpus : 0, "wait",
                                               wait, "latency", candidate->offer.latency, "devices",
                                               json_object_get(candidate->question, "devices")));
    if (search->goal.gpus > 1)
        json_object_set_new(question, "peers", json_true());
    return question;
}

/* Returns whether the answer, which it takes over, grants a lease. After a refusal the candidate's offer is set to
 * nothing, so that the next plan leaves it out. */
static bool accept_answer(struct candidate *candidate, json_t *answer, bool waited, struct held_lease *lease)
{
    const char *token = json_string_value(json_object_get(answer, "token"));
    json_t *refusal = json_object_get(answer, "error");
    if (token) {
        lease->candidate = candidate;
        snprintf(lease->token, sizeof lease->token, "%s", token);
        log_info("holding lease %lld on %s.", json_integer_value(json_object_get(answer, "lease")),
                 control_client_name(&candidate->client));
    } else {
        json_object_set_new(candidate->answer, "reason", refusal ? json_incref(refusal) : json_string("has gone"));
        candidate->offer.available = 0;
        if (waited || !refusal)
            candidate->offer.possible = 0;
    }
    json_decref(answer);
    return token != NULL;
}

static bool is_reachable(struct search *search, struct candidate *candidate)
{
    return control_client_is_connected(&candidate->client) ||
           control_client_connect(&candidate->client, &search->fanout.settings);
}

void lease_set_release_now(struct lease_set *set)
{
    for (struct held_lease *lease = set->leases; lease < set->leases + LINK_MAX_SERVERS; lease++) {
        json_t *answer = lease->candidate
                             ? control_client_ask(&lease->candidate->client, json_pack("{s:s}", "ask", "release"))
                             : NULL;
        lease->released = answer != NULL;
        json_decref(answer);
    }
}

/* For a plan that could be taken only in part. */
static void give_back(struct lease_set *set)
{
    lease_set_release_now(set);
    memset(set->leases, 0, sizeof set->leases);
    set->count = 0;
}

static bool take_plan(struct lease_set *set)
{
    struct search *search = &set->search;
    for (size_t i = 0; i < search->count; i++) {
        struct candidate *candidate = search_candidate(search, i);
        if (!search->takes[i])
            continue;
        json_t *answer =
            is_reachable(search, candidate)
                ? control_client_ask(&candidate->client, ask_for(search, candidate, search->takes[i], false))
                : NULL;
        if (!accept_answer(candidate, answer, false, &set->leases[set->count++])) {
            give_back(set);
            return false;
        }
    }
    return true;
}

struct queue {
    struct candidate *candidate; /* null once it has refused */
    json_int_t position;
    unsigned gpus;
    int64_t lost_at; /* while the connection is lost, since when; or else 0 */
    bool warned;
};

static void show_position(const struct queue *queues, size_t count, json_int_t *shown)
{
    const struct queue *best = NULL;
    for (const struct queue *queue = queues; queue < queues + count; queue++) {
        if (queue->candidate && !queue->position)
            return; /* that server has not answered, and may grant the lease at once */
        if (queue->candidate && (!best || queue->position < best->position))
            best = queue;
    }
    if (best && best->position != *shown)
        log_warn("waiting for a lease: number %lld in the queue at %s%s.", *shown = best->position,
                 control_client_name(&best->candidate->client),
                 best->candidate->offer.draining ? ", which is draining" : "");
}

static bool join(struct search *search, const struct queue *queue)
{
    json_t *question = ask_for(search, queue->candidate, queue->gpus, true);
    bool joined = is_reachable(search, queue->candidate) && control_client_send(&queue->candidate->client, question);
    json_decref(question);
    return joined;
}

static bool is_long_lost(const struct search *search, const struct queue *queue)
{
    return queue->lost_at && deadline_left(queue->lost_at + search->fanout.grace_s * 1000000L) == 0;
}

/* Tries once to replace a lost connection, and returns false if the server refuses it. There is no time limit, since a
 * drained server may be down for as long as its maintenance takes. A position in a queue is lost with its connection,
 * so the new one is at the back. */
static bool rejoin(struct search *search, struct queue *queue)
{
    struct control_client *client = &queue->candidate->client;
    if (!queue->lost_at)
        queue->lost_at = deadline_in(0);
    if (!queue->warned && is_long_lost(search, queue)) {
        log_warn("%s has been out of reach for %d seconds. Still waiting for it.", control_client_name(client),
                 search->fanout.grace_s);
        queue->warned = true;
    }
    return join(search, queue) || !control_client_is_refused(client);
}

/* Reads what has come from one queue's server, and returns whether that has granted the lease. */
static bool hear(struct search *search, struct queue *queue, struct held_lease *lease)
{
    while (queue->candidate) {
        struct control_client *client = &queue->candidate->client;
        json_t *update = control_client_poll(client);
        if (!update && (control_client_is_connected(client) || rejoin(search, queue)))
            break;
        queue->lost_at = 0;
        queue->warned = false;
        queue->position = json_integer_value(json_object_get(update, "position"));
        if (queue->position)
            json_decref(update);
        else if (accept_answer(queue->candidate, update, true, lease))
            return true;
        else
            queue->candidate = NULL;
    }
    return false;
}

/* Waits in all the queues until one grants the devices, or all have refused. */
static bool queue_at(struct search *search, struct queue *queues, size_t count, unsigned gpus, struct held_lease *lease)
{
    for (size_t i = 0; i < count; i++) {
        queues[i].gpus = gpus;
        join(search, &queues[i]);
    }
    for (json_int_t shown = 0;;) {
        struct pollfd watches[MOST_QUEUES];
        nfds_t watched = 0;
        int timeout_ms = -1;
        for (size_t i = 0; i < count; i++) {
            if (hear(search, &queues[i], lease))
                return true;
            if (queues[i].candidate && !control_client_is_connected(&queues[i].candidate->client))
                timeout_ms = timeout_ms != REJOIN_MS && is_long_lost(search, &queues[i]) ? LATE_REJOIN_MS : REJOIN_MS;
            else if (queues[i].candidate)
                watches[watched++] = (struct pollfd){.fd = queues[i].candidate->client.admission.fd, .events = POLLIN};
        }
        if (watched == 0 && timeout_ms < 0)
            return false;
        show_position(queues, count, &shown);
        poll(watches, watched, timeout_ms);
    }
}

static bool wait_for_any(struct lease_set *set)
{
    struct search *search = &set->search;
    struct queue queues[MOST_QUEUES];
    size_t count = 0;
    for (size_t i = 0; i < search->count && count < MOST_QUEUES; i++) {
        const struct offer *offer = search->offers[i];
        if (offer->eligible && offer->possible > 0 && offer->possible >= search->goal.gpus)
            queues[count++] = (struct queue){.candidate = search_candidate(search, i)};
    }
    set->count = queue_at(search, queues, count, search->goal.gpus, &set->leases[0]);
    return set->count > 0;
}

static const char *server_id(const struct search *search, size_t index)
{
    const char *id = json_string_value(json_object_get(search_candidate(search, index)->answer, "id"));
    return id ? id : "";
}

/* All clients take servers in the order of their ids, so no two can each hold what the other waits for. */
static bool wait_for_each(struct lease_set *set, const size_t *planned, size_t count)
{
    struct search *search = &set->search;
    for (set->count = 0; set->count < count; set->count++) {
        size_t next = 0;
        for (size_t i = 1; i < count; i++)
            if (set->leases[next].candidate ||
                (!set->leases[i].candidate &&
                 strcmp(server_id(search, planned[i]), server_id(search, planned[next])) < 0))
                next = i;
        struct queue queue = {.candidate = search_candidate(search, planned[next])};
        if (!queue_at(search, &queue, 1, search->takes[planned[next]], &set->leases[next])) {
            give_back(set);
            return false;
        }
    }
    return true;
}

/* Any question tells a server that its grant from a queue was heard. Until then the grant ends with its connection, so
 * after an outage all are given back and waited for again. */
static bool confirm(struct lease_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        json_t *answer = control_client_ask(&set->leases[i].candidate->client, json_pack("{s:s}", "ask", "report"));
        json_decref(answer);
        if (!answer) {
            give_back(set);
            return false;
        }
    }
    return true;
}

/* A list that names one server in two entries would take the first lease and could then wait for ever for the
 * second. */
static bool may_wait(const struct search *search, const size_t *planned, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < i; j++) {
            if (strcmp(server_id(search, planned[i]), server_id(search, planned[j])) == 0) {
                log_error(
                    "cannot wait for %s, which the list names in two places. Put its devices side by side, each once.",
                    control_client_name(&search_candidate(search, planned[i])->client));
                return false;
            }
        }
    }
    return true;
}

static int find(struct lease_set *set)
{
    struct search *search = &set->search;
    while (search_plan(search))
        if (take_plan(set))
            return 0;
    while (search->request->wait && search_plan_to_wait(search)) {
        size_t planned[LINK_MAX_SERVERS], count = 0;
        for (size_t i = 0; i < search->count; i++)
            if (search->takes[i])
                planned[count++] = i;
        if (!may_wait(search, planned, count))
            return -EDEADLK;
        bool any = count == 1 && !search->fanout.list.takes_all;
        if ((any ? wait_for_any(set) : wait_for_each(set, planned, count)) && confirm(set))
            return 0;
    }
    return -EBUSY;
}

/* Searches again while a server that could not be reached may be restarting. Only the first search and the last say
 * what they find. */
static int find_patiently(struct lease_set *set, const struct pool_config *config)
{
    struct search *search = &set->search;
    bool quiet = set->request.quiet;
    int64_t deadline = deadline_in(set->request.wait ? config->grace_s * 1000000L : 0);
    for (bool first = true;; first = false) {
        bool last = deadline_left(deadline) == 0;
        set->request.quiet = quiet || !(first || last);
        int status = search_open(search, config, &set->request);
        if (status < 0 || (status = find(set)) != -EBUSY)
            return status;
        if (last || (first && !search->has_unreachable)) {
            if (!quiet)
                search_explain_refusal(search);
            return search->count > 0 ? -EBUSY : search->error ? search->error : -EHOSTUNREACH;
        }
        if (first)
            log_warn("trying again for up to %d seconds (--grace), in case a server is restarting.", config->grace_s);
        deadline = search->has_unreachable ? deadline : 0;
        search_close(search);
        pace_sleep(RETRY_US);
    }
}

int lease_set_acquire(struct lease_set *set, const struct pool_config *config, const struct request *request)
{
    *set = (struct lease_set){.request = *request};
    int status = find_patiently(set, config);
    if (status < 0) {
        search_close(&set->search);
        return status;
    }
    for (size_t i = 0; i < set->search.count; i++) {
        struct candidate *candidate = search_candidate(&set->search, i);
        bool held = false;
        for (size_t j = 0; j < set->count; j++)
            held = held || set->leases[j].candidate == candidate;
        if (!held)
            control_client_disconnect(&candidate->client);
    }
    for (const struct held_lease *lease = set->leases; lease < set->leases + set->count && !request->implicit; lease++)
        control_client_keep_lease(&lease->candidate->client, &config->settings, config->grace_s, lease->token);
    return 0;
}

void lease_set_format(const struct lease_set *set, char text[LEASE_SET_TEXT_SIZE])
{
    *text = '\0';
    for (const struct held_lease *lease = set->leases; lease < set->leases + set->count; lease++)
        text_append(text, LEASE_SET_TEXT_SIZE, "%s%s@%s", *text ? "," : "", lease->token,
                    control_client_name(&lease->candidate->client));
}

void lease_set_pause(struct lease_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        control_client_pause(&set->leases[i].candidate->client);
}

void lease_set_unpause(struct lease_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        control_client_unpause(&set->leases[i].candidate->client);
}

void lease_set_report(struct lease_set *set, int status)
{
    for (size_t i = 0; i < set->count; i++)
        json_decref(control_client_ask(&set->leases[i].candidate->client,
                                       json_pack("{s:s, s:i}", "ask", "report", "status", status)));
}

static bool is_occupied(struct control_client *client)
{
    json_t *answer = control_client_ask(client, json_pack("{s:s}", "ask", "report"));
    bool occupied = json_is_true(json_object_get(answer, "occupied"));
    json_decref(answer);
    return occupied;
}

void lease_set_release(struct lease_set *set)
{
    /* A worker holds its memory until it has exited, and the user's next command may need all of it. */
    int64_t deadline = deadline_in(VACATING_US);
    for (size_t i = 0; i < set->count; i++)
        while (is_occupied(&set->leases[i].candidate->client) && deadline_left(deadline) > 0)
            pace_sleep(VACATING_POLL_US);
    lease_set_release_now(set);
}

void lease_set_close(struct lease_set *set)
{
    search_close(&set->search);
    explicit_bzero(set, sizeof *set);
}
