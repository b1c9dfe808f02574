#include "pool/lease_set.h"

#include "base/log.h"
#include "base/pace.h"
#include "base/text.h"
#include "cli/support/watchdog.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_QUEUES = 16, VACATING_US = 5000000, VACATING_POLL_US = 5000, HEIR_POLL_US = 200000, REJOIN_MS = 100 };

static json_t *ask_for(const struct search *search, const struct member *member, unsigned gpus, bool wait)
{
    json_t *question = request_to_json(search->request, "lease");
    json_object_update_new(question, json_pack("{s:i, s:b, s:f, s:O}", "gpus", search->wish.gpus ? gpus : 0, "wait",
                                               wait, "latency", member->offer.latency, "devices",
                                               json_object_get(member->question, "devices")));
    return question;
}

/* Returns whether the answer, which it takes over, grants a lease. A refusal takes the member out of the running. */
static bool accept_answer(struct member *member, json_t *answer, bool waited, struct hold *hold)
{
    const char *token = json_string_value(json_object_get(answer, "token"));
    json_t *refusal = json_object_get(answer, "error");
    if (token) {
        hold->member = member;
        hold->watchdog_fd = -1;
        snprintf(hold->token, sizeof hold->token, "%s", token);
        log_info("holding lease %lld on %s.", json_integer_value(json_object_get(answer, "lease")),
                 peer_name(&member->peer));
    } else {
        json_object_set_new(member->answer, "reason", refusal ? json_incref(refusal) : json_string("has gone"));
        member->offer.available = 0;
        if (waited || !refusal)
            member->offer.possible = 0;
    }
    json_decref(answer);
    return token != NULL;
}

static bool is_reachable(struct search *search, struct member *member)
{
    return peer_is_connected(&member->peer) || peer_connect(&member->peer, &search->pool.settings);
}

static void give_back(struct holding *holding)
{
    for (const struct hold *hold = holding->holds; hold < holding->holds + LINK_MAX_SERVERS; hold++) {
        if (!hold->member)
            continue;
        json_t *answer = peer_ask(&hold->member->peer, json_pack("{s:s}", "ask", "release"));
        if (hold->watchdog_fd >= 0) {
            if (answer)
                watchdog_note_released(hold->watchdog_fd);
            close(hold->watchdog_fd);
        }
        json_decref(answer);
    }
    memset(holding->holds, 0, sizeof holding->holds);
    holding->count = 0;
}

static bool take_plan(struct holding *holding)
{
    struct search *search = &holding->search;
    for (size_t i = 0; i < search->count; i++) {
        struct member *member = search_member(search, i);
        if (!search->takes[i])
            continue;
        json_t *answer = is_reachable(search, member)
                             ? peer_ask(&member->peer, ask_for(search, member, search->takes[i], false))
                             : NULL;
        if (!accept_answer(member, answer, false, &holding->holds[holding->count++])) {
            give_back(holding);
            return false;
        }
    }
    return true;
}

struct queue {
    struct member *member; /* null once it has refused */
    json_int_t position;
    unsigned gpus;
    int64_t rejoin_by; /* the end of the grace period while the connection is lost, or else 0 */
};

static void show_position(const struct queue *queues, size_t count, json_int_t *shown)
{
    const struct queue *best = NULL;
    for (const struct queue *queue = queues; queue < queues + count; queue++) {
        if (queue->member && !queue->position)
            return; /* it may yet grant the lease outright */
        if (queue->member && (!best || queue->position < best->position))
            best = queue;
    }
    if (best && best->position != *shown)
        log_warn("waiting for a lease: number %lld in the queue at %s.", *shown = best->position,
                 peer_name(&best->member->peer));
}

static bool join(struct search *search, const struct queue *queue)
{
    json_t *question = ask_for(search, queue->member, queue->gpus, true);
    bool joined = is_reachable(search, queue->member) && peer_send(&queue->member->peer, question);
    json_decref(question);
    return joined;
}

/* Tries once to replace a lost connection, and returns false when it is time to give up. A position in a queue is lost
 * with its connection, so the new one is at the back. */
static bool rejoin(struct search *search, struct queue *queue)
{
    if (!queue->rejoin_by)
        queue->rejoin_by = deadline_in(net_grace_s() * 1000000L);
    return join(search, queue) || (!queue->member->peer.refused && deadline_left(queue->rejoin_by) > 0);
}

/* Returns whether the queue has given a lease. */
static bool hear(struct search *search, struct queue *queue, struct hold *hold)
{
    while (queue->member) {
        struct peer *peer = &queue->member->peer;
        json_t *news = peer_poll(peer);
        if (!news && (peer_is_connected(peer) || rejoin(search, queue)))
            break;
        queue->rejoin_by = 0;
        queue->position = json_integer_value(json_object_get(news, "position"));
        if (queue->position)
            json_decref(news);
        else if (accept_answer(queue->member, news, true, hold))
            return true;
        else
            queue->member = NULL;
    }
    return false;
}

/* Stands in all the queues until one gives the devices, or all have refused. */
static bool queue_at(struct search *search, struct queue *queues, size_t count, unsigned gpus, struct hold *hold)
{
    for (size_t i = 0; i < count; i++) {
        queues[i].gpus = gpus;
        join(search, &queues[i]);
    }
    for (json_int_t shown = 0;;) {
        struct pollfd watches[MOST_QUEUES];
        nfds_t watched = 0;
        bool rejoining = false;
        for (size_t i = 0; i < count; i++) {
            if (hear(search, &queues[i], hold))
                return true;
            if (queues[i].member && !peer_is_connected(&queues[i].member->peer))
                rejoining = true;
            else if (queues[i].member)
                watches[watched++] = (struct pollfd){.fd = queues[i].member->peer.admission.fd, .events = POLLIN};
        }
        if (watched == 0 && !rejoining)
            return false;
        show_position(queues, count, &shown);
        poll(watches, watched, rejoining ? REJOIN_MS : -1);
    }
}

static bool wait_for_any(struct holding *holding)
{
    struct search *search = &holding->search;
    struct queue queues[MOST_QUEUES];
    size_t count = 0;
    for (size_t i = 0; i < search->count && count < MOST_QUEUES; i++) {
        const struct offer *offer = search->offers[i];
        if (offer->eligible && offer->possible > 0 && offer->possible >= search->wish.gpus)
            queues[count++] = (struct queue){.member = search_member(search, i)};
    }
    holding->count = queue_at(search, queues, count, search->wish.gpus, &holding->holds[0]);
    return holding->count > 0;
}

static const char *server_id(const struct search *search, size_t index)
{
    const char *id = json_string_value(json_object_get(search_member(search, index)->answer, "id"));
    return id ? id : "";
}

/* All clients take servers in the order of their ids, so no two can each hold what the other waits for. */
static bool wait_for_each(struct holding *holding, const size_t *planned, size_t count)
{
    struct search *search = &holding->search;
    for (holding->count = 0; holding->count < count; holding->count++) {
        size_t next = 0;
        for (size_t i = 1; i < count; i++)
            if (holding->holds[next].member ||
                (!holding->holds[i].member &&
                 strcmp(server_id(search, planned[i]), server_id(search, planned[next])) < 0))
                next = i;
        struct queue queue = {.member = search_member(search, planned[next])};
        if (!queue_at(search, &queue, 1, search->takes[planned[next]], &holding->holds[next])) {
            give_back(holding);
            return false;
        }
    }
    return true;
}

/* Any question tells a server that its grant from a queue was heard. Until then the grant ends with its connection, so
 * after an outage all are given back and waited for again. */
static bool confirm(struct holding *holding)
{
    for (size_t i = 0; i < holding->count; i++) {
        json_t *answer = peer_ask(&holding->holds[i].member->peer, json_pack("{s:s}", "ask", "report"));
        json_decref(answer);
        if (!answer) {
            give_back(holding);
            return false;
        }
    }
    return true;
}

/* A run that names one server twice could wait for itself. */
static bool may_wait(const struct search *search, const size_t *planned, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < i; j++) {
            if (strcmp(server_id(search, planned[i]), server_id(search, planned[j])) == 0) {
                log_error(
                    "cannot wait for %s, which the list names in two places. Put its devices side by side, each once.",
                    peer_name(&search_member(search, planned[i])->peer));
                return false;
            }
        }
    }
    return true;
}

static int find(struct holding *holding)
{
    struct search *search = &holding->search;
    while (search_plan(search))
        if (take_plan(holding))
            return 0;
    while (search->request->wait && search_plan_to_wait(search)) {
        size_t planned[LINK_MAX_SERVERS], count = 0;
        for (size_t i = 0; i < search->count; i++)
            if (search->takes[i])
                planned[count++] = i;
        if (!may_wait(search, planned, count))
            return -EDEADLK;
        bool any = count == 1 && !search->pool.list.takes_all;
        if ((any ? wait_for_any(holding) : wait_for_each(holding, planned, count)) && confirm(holding))
            return 0;
    }
    search_explain_refusal(search);
    return -EBUSY;
}

int holding_acquire(struct holding *holding, const struct request *request)
{
    *holding = (struct holding){0};
    int status = search_open(&holding->search, request);
    if (status == 0)
        status = find(holding);
    if (status < 0) {
        search_close(&holding->search);
        return status;
    }
    for (size_t i = 0; i < holding->search.count; i++) {
        struct member *member = search_member(&holding->search, i);
        bool held = false;
        for (size_t j = 0; j < holding->count; j++)
            held = held || holding->holds[j].member == member;
        if (!held)
            peer_disconnect(&member->peer);
    }
    char text[LINK_MAX_SERVERS * 320] = "";
    for (const struct hold *hold = holding->holds; hold < holding->holds + holding->count; hold++)
        text_append(text, sizeof text, "%s%s@%s", *text ? "," : "", hold->token, peer_name(&hold->member->peer));
    if (setenv(SERVERS_LEASE_VARIABLE, text, 1) < 0)
        return -errno;
    for (const struct hold *hold = holding->holds; hold < holding->holds + holding->count; hold++)
        peer_keep(&hold->member->peer, &holding->search.pool.settings, hold->token);
    return 0;
}

int holding_watch(struct holding *holding)
{
    struct hold *end = holding->holds + holding->count;
    for (struct hold *hold = holding->holds; hold < end; hold++)
        peer_rest(&hold->member->peer);
    int status = 0;
    for (struct hold *hold = holding->holds; hold < end && status >= 0; hold++) {
        status = watchdog_start(&holding->search.pool.settings, &hold->member->peer.server, hold->token);
        hold->watchdog_fd = status < 0 ? -1 : status;
    }
    if (status < 0) {
        log_error("cannot start the lease's watchdog: %s. %s.", strerror(-status),
                  net_lacks_files(status) ? NET_FILES_ADVICE : "Raise the limit on processes (ulimit -u)");
        return status;
    }
    for (struct hold *hold = holding->holds; hold < end; hold++)
        peer_wake(&hold->member->peer);
    return 0;
}

void holding_report(struct holding *holding, int status)
{
    for (size_t i = 0; i < holding->count; i++)
        json_decref(
            peer_ask(&holding->holds[i].member->peer, json_pack("{s:s, s:i}", "ask", "report", "status", status)));
}

static bool is_occupied(struct peer *peer)
{
    json_t *answer = peer_ask(peer, json_pack("{s:s}", "ask", "report"));
    bool occupied = json_is_true(json_object_get(answer, "occupied"));
    json_decref(answer);
    return occupied;
}

void holding_release(struct holding *holding)
{
    /* A worker takes a moment to die, and the next command may want all that it has. */
    int64_t deadline = deadline_in(VACATING_US);
    for (size_t i = 0; i < holding->count; i++)
        while (is_occupied(&holding->holds[i].member->peer) && deadline_left(deadline) > 0)
            pace_sleep(VACATING_POLL_US);
    give_back(holding);
    search_close(&holding->search);
}

static bool has_in_environment(long pid, const char *token)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%ld/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    char *entry = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getdelim(&entry, &capacity, '\0', file) > 0)
        found = strstr(entry, token) != NULL;
    free(entry);
    fclose(file);
    return found;
}

/* Returns a process of the run, or 0. */
static long find_heir(const char *token)
{
    DIR *processes = opendir("/proc");
    long heir = 0;
    for (const struct dirent *entry; processes && !heir && (entry = readdir(processes));) {
        long pid = strtol(entry->d_name, NULL, 10);
        heir = pid > 0 && has_in_environment(pid, token) ? pid : 0;
    }
    if (processes)
        closedir(processes);
    return heir;
}

void holding_bequeath(struct holding *holding)
{
    for (size_t i = 0; i < holding->count; i++)
        peer_rest(&holding->holds[i].member->peer);
    if (fork() != 0) {
        search_close(&holding->search); /* closes only our copies */
        return;
    }
    setsid();
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (size_t i = 0; i < holding->count; i++)
        peer_wake(&holding->holds[i].member->peer);
    const char *token = holding->holds[0].token;
    /* A process shows no environment for a moment as it starts a program, so one look is not enough. */
    long heir = 0;
    for (int misses = 0; misses < 2; pace_sleep(misses ? VACATING_POLL_US : HEIR_POLL_US)) {
        heir = heir && has_in_environment(heir, token) ? heir : find_heir(token);
        misses = heir ? 0 : misses + 1;
    }
    give_back(holding);
    _exit(0);
}
