#include "pool/fanout.h"

#include "base/log.h"
#include "base/pace.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

enum { BATCH_SIZE = 128, MOST_ADDRESSES = 1024 };

/* Guards every candidate's `finished` and `abandoned`. It is shared by all fanouts, because a candidate's thread may
 * outlive the one that started it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

int fanout_open(struct fanout *fanout, const struct pool_config *config)
{
    *fanout = (struct fanout){.settings = config->settings, .list = config->servers, .grace_s = config->grace_s};
    fanout->list.entries = calloc(fanout->list.count + 1, sizeof *fanout->list.entries);
    if (!fanout->list.entries) {
        log_error("there is no memory left for the list of servers. Free some and try again.");
        fanout_close(fanout);
        return -ENOMEM;
    }
    memcpy(fanout->list.entries, config->servers.entries, fanout->list.count * sizeof *fanout->list.entries);
    return 0;
}

static void destroy(struct candidate *candidate)
{
    control_client_disconnect(&candidate->client);
    json_decref(candidate->answer);
    json_decref(candidate->question);
    free(candidate);
}

void fanout_close(struct fanout *fanout)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < fanout->candidate_count; i++) {
        fanout->candidates[i]->abandoned = true;
        if (fanout->candidates[i]->finished)
            destroy(fanout->candidates[i]);
    }
    pthread_mutex_unlock(&lock);
    free(fanout->candidates);
    free(fanout->list.entries);
    explicit_bzero(fanout, sizeof *fanout);
}

static void swap(struct server_entry *a, struct server_entry *b)
{
    struct server_entry kept = *a;
    *a = *b;
    *b = kept;
}

static void shuffle(struct fanout *fanout)
{
    unsigned short seed[3] = {0};
    if (getentropy(seed, sizeof seed) < 0)
        return;
    for (size_t i = fanout->asked; i + 1 < fanout->list.count; i++)
        swap(&fanout->list.entries[i], &fanout->list.entries[i + (size_t)nrand48(seed) % (fanout->list.count - i)]);
}

static bool is_own(const struct ifaddrs *interfaces, int family, const uint8_t *address)
{
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        const struct sockaddr_in *four = (const void *)at->ifa_addr;
        const struct sockaddr_in6 *six = (const void *)at->ifa_addr;
        if (at->ifa_addr && at->ifa_addr->sa_family == family &&
            (family == AF_INET ? memcmp(&four->sin_addr, address, sizeof four->sin_addr)
                               : memcmp(&six->sin6_addr, address, sizeof six->sin6_addr)) == 0)
            return true;
    }
    return family == AF_INET && address[0] == IN_LOOPBACKNET;
}

/* It runs for each of thousands of entries, so it compares text and addresses only, and never asks the resolver. */
static bool names_this_machine(const char *host, const char *own, const struct ifaddrs *interfaces)
{
    uint8_t address[sizeof(struct in6_addr)];
    int family = strchr(host, ':') ? AF_INET6 : AF_INET;
    if (inet_pton(family, host, address) == 1)
        return is_own(interfaces, family, address);
    size_t length = strcspn(own, ".");
    return strcasecmp(host, "localhost") == 0 || (strcspn(host, ".") == length && strncasecmp(host, own, length) == 0);
}

static void favour_local(struct fanout *fanout)
{
    char own[256] = "";
    gethostname(own, sizeof own - 1);
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        interfaces = NULL;
    for (size_t i = fanout->asked, front = i; i < fanout->list.count; i++)
        if (names_this_machine(fanout->list.entries[i].name.host, own, interfaces))
            swap(&fanout->list.entries[front++], &fanout->list.entries[i]);
    if (interfaces)
        freeifaddrs(interfaces);
}

static uint64_t affinity(const char *job, const struct server_entry *server)
{
    char text[sizeof server->name.text + 80];
    int length = snprintf(text, sizeof text, "%.70s %s", job, server->name.text);
    uint64_t digest[SHA256_DIGEST_LENGTH / sizeof(uint64_t)] = {0};
    SHA256((uint8_t *)text, (size_t)length, (uint8_t *)digest);
    return digest[0];
}

/* Only the servers that ran a job have its history, and a random sample of a large pool would miss them. So each job
 * has a few preferred servers, which are asked first. Rendezvous hashing makes them the same for every client, and
 * keeps most of them as servers come and go. */
static void favour_preferred(struct fanout *fanout)
{
    struct server_entry *entries = fanout->list.entries + fanout->asked;
    size_t count = fanout->list.count - fanout->asked;
    uint64_t best[FANOUT_PREFERRED];
    for (size_t i = 0; i < count && count > FANOUT_PREFERRED; i++) {
        uint64_t score = affinity(fanout->job, &entries[i]);
        size_t weakest = i < FANOUT_PREFERRED ? i : 0;
        for (size_t j = 1; j < FANOUT_PREFERRED && i >= FANOUT_PREFERRED; j++)
            weakest = best[j] < best[weakest] ? j : weakest;
        if (i < FANOUT_PREFERRED || score > best[weakest]) {
            best[weakest] = score;
            swap(&entries[weakest], &entries[i]);
        }
    }
}

void fanout_arrange(struct fanout *fanout)
{
    if (fanout->shuffles)
        shuffle(fanout);
    if (fanout->job)
        favour_preferred(fanout);
    if (fanout->favours_local)
        favour_local(fanout);
}

static int by_name(const void *left, const void *right)
{
    return strverscmp(((const struct server_entry *)left)->name.text, ((const struct server_entry *)right)->name.text);
}

/* Lists the name's IPv4 addresses, or if it has fewer than two, its IPv6 addresses. Families are not mixed, because a
 * host with one address of each is one server. */
static size_t list_addresses(const struct net_name *name, struct server_entry *entries)
{
    struct addrinfo *addresses;
    if (net_resolve(name, &addresses) != 0)
        return 0;
    size_t count = 0;
    for (int pass = 0; pass < 2 && count < 2; pass++) {
        count = 0;
        for (const struct addrinfo *at = addresses; at && count < MOST_ADDRESSES; at = at->ai_next) {
            char host[128], text[160];
            if (at->ai_family != (pass ? AF_INET6 : AF_INET) ||
                getnameinfo(at->ai_addr, at->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST) != 0)
                continue;
            snprintf(text, sizeof text, "[%s]:%s", host, name->port);
            entries[count] = (struct server_entry){0};
            count +=
                net_parse_name(text, &entries[count].name) == 0 && (!count || by_name(&entries[count], &entries[0]));
        }
    }
    freeaddrinfo(addresses);
    return count;
}

/* Replaces the next entry by its addresses, sorted so that all clients see one order, if it has several. */
static bool expand_next(struct fanout *fanout, struct server_entry found[MOST_ADDRESSES])
{
    struct server_list *list = &fanout->list;
    size_t count = list->takes_all ? 0 : list_addresses(&list->entries[fanout->asked].name, found);
    struct server_entry *entries = count > 1 ? reallocarray(list->entries, list->count + count, sizeof *entries) : NULL;
    if (!entries)
        return false;
    list->entries = entries;
    entries += fanout->asked;
    qsort(found, count, sizeof *found, by_name);
    memmove(entries + count, entries + 1, (list->count - fanout->asked - 1) * sizeof *entries);
    memcpy(entries, found, count * sizeof *entries);
    list->count += count - 1;
    fanout_arrange(fanout);
    return true;
}

static void *ask(void *context)
{
    struct candidate *candidate = context;
    if (control_client_connect(&candidate->client, &candidate->settings))
        candidate->answer = control_client_ask(&candidate->client, json_incref(candidate->question));
    explicit_bzero(&candidate->settings, sizeof candidate->settings);
    pthread_mutex_lock(&lock);
    candidate->finished = true;
    if (candidate->abandoned)
        destroy(candidate);
    pthread_cond_broadcast(&progress);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static struct candidate *add_candidate(struct fanout *fanout, const struct server_entry *server, const json_t *question)
{
    struct candidate **candidates = reallocarray(fanout->candidates, fanout->candidate_count + 1, sizeof *candidates);
    if (candidates)
        fanout->candidates = candidates;
    struct candidate *candidate = candidates ? calloc(1, sizeof *candidate) : NULL;
    if (!candidate) {
        log_warn("skipping %s: there is no memory left to ask it.", server->name.text);
        return NULL;
    }
    candidate->client.server = *server;
    candidate->settings = fanout->settings;
    candidate->question = json_deep_copy(question);
    json_t *numbers = json_array();
    for (unsigned i = 0; i < server->devices.count; i++)
        json_array_append_new(numbers, json_integer(server->devices.numbers[i]));
    json_object_set_new(candidate->question, "devices", numbers);
    return candidates[fanout->candidate_count++] = candidate;
}

void fanout_ask(struct fanout *fanout, size_t count, const json_t *question)
{
    struct server_entry *addresses = malloc(MOST_ADDRESSES * sizeof *addresses);
    for (; count > 0 && fanout->asked < fanout->list.count; count--) {
        while (addresses && expand_next(fanout, addresses))
            continue;
        const struct server_entry server = fanout->list.entries[fanout->asked++];
        struct candidate *candidate = add_candidate(fanout, &server, question);
        if (candidate && (fanout->list.count == 1 || pace_start_thread("yonder-ask", ask, candidate) != 0))
            ask(candidate);
    }
    free(addresses);
}

void fanout_collect(struct fanout *fanout, int64_t patience_us)
{
    int64_t deadline = deadline_in(patience_us);
    pthread_mutex_lock(&lock);
    for (;;) {
        bool all = true;
        for (size_t i = 0; i < fanout->candidate_count; i++)
            all = (fanout->candidates[i]->answered = fanout->candidates[i]->finished) && all;
        if (all || (patience_us >= 0 && deadline_left(deadline) == 0))
            break;
        pace_wait(&progress, &lock, patience_us < 0 ? CONTROL_PATIENCE_US : deadline_left(deadline));
    }
    pthread_mutex_unlock(&lock);
}

bool fanout_is_first(const struct fanout *fanout, size_t index)
{
    const json_t *id = json_object_get(fanout->candidates[index]->answer, "id");
    for (size_t i = 0; id && i < fanout->candidate_count; i++)
        if (fanout->candidates[i]->seen && json_equal(id, json_object_get(fanout->candidates[i]->answer, "id")))
            return false;
    return true;
}

static json_t *report(const struct candidate *candidate)
{
    const char *server = control_client_name(&candidate->client);
    const char *refusal = json_string_value(json_object_get(candidate->answer, "error"));
    char sentence[sizeof candidate->client.admission.problem];
    snprintf(sentence, sizeof sentence, "%s %.300s.", server, refusal ? refusal : "");
    /* JSON strings must be UTF-8, and a path in the sentence need not be. */
    char clean[sizeof sentence];
    text_clean(clean, sizeof clean, candidate->answer ? sentence : candidate->client.admission.problem);
    json_t *result = candidate->answer && !refusal ? json_copy(candidate->answer) : json_pack("{s:s}", "error", clean);
    text_clean(clean, sizeof clean, server);
    json_object_set_new(result, "server", json_string(clean));
    json_object_del(result, "id");
    return result;
}

json_t *fanout_ask_all(const struct pool_config *config, const json_t *question)
{
    struct fanout fanout;
    json_t *results = fanout_open(&fanout, config) == 0 ? json_array() : NULL;
    for (size_t i = 0; results && fanout.asked < fanout.list.count;) {
        fanout_ask(&fanout, BATCH_SIZE, question);
        fanout_collect(&fanout, -1);
        for (; i < fanout.candidate_count; i++) {
            if (fanout_is_first(&fanout, i))
                json_array_append_new(results, report(fanout.candidates[i]));
            fanout.candidates[i]->seen = true;
            control_client_disconnect(&fanout.candidates[i]->client);
        }
    }
    fanout_close(&fanout);
    return results;
}

json_t *fanout_ask_one(const struct admission_settings *settings, const struct server_entry *server, json_t *question)
{
    struct candidate candidate = {.client.server.name = server->name};
    if (control_client_connect(&candidate.client, settings))
        candidate.answer = control_client_ask(&candidate.client, json_incref(question));
    json_t *result = report(&candidate);
    control_client_disconnect(&candidate.client);
    json_decref(candidate.answer);
    json_decref(question);
    return result;
}

size_t fanout_warn_of_failures(const json_t *servers)
{
    size_t failures = 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const char *error = json_string_value(json_object_get(json_array_get(servers, i), "error"));
        if (error)
            log_error("%s", error);
        failures += error != NULL;
    }
    return failures;
}
