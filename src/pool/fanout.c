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

enum { SURVEY_WAVE = 128, MOST_ADDRESSES = 1024 };

/* Guards every member's `finished` and `abandoned`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

int pool_open(struct pool *pool)
{
    *pool = (struct pool){0};
    int status = servers_read(&pool->list);
    if (status == -ENOENT)
        log_error("no server is set. Give --server, or set YONDER_SERVERS or \"server\" in the configuration.");
    if (status == 0 && (status = admission_read_settings(&pool->settings)) < 0)
        pool_close(pool);
    return status;
}

static void destroy(struct member *member)
{
    peer_disconnect(&member->peer);
    json_decref(member->answer);
    json_decref(member->question);
    free(member);
}

void pool_close(struct pool *pool)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < pool->member_count; i++) {
        pool->members[i]->abandoned = true;
        if (pool->members[i]->finished)
            destroy(pool->members[i]);
    }
    pthread_mutex_unlock(&lock);
    free(pool->members);
    free(pool->list.entries);
    explicit_bzero(pool, sizeof *pool);
}

static void swap(struct server_entry *a, struct server_entry *b)
{
    struct server_entry kept = *a;
    *a = *b;
    *b = kept;
}

static void shuffle(struct pool *pool)
{
    unsigned short seed[3] = {0};
    if (getentropy(seed, sizeof seed) < 0)
        return;
    for (size_t i = pool->drawn; i + 1 < pool->list.count; i++)
        swap(&pool->list.entries[i], &pool->list.entries[i + (size_t)nrand48(seed) % (pool->list.count - i)]);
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

/* Looks no name up and makes no system call: there may be thousands. */
static bool names_this_machine(const char *host, const char *own, const struct ifaddrs *interfaces)
{
    uint8_t address[sizeof(struct in6_addr)];
    int family = strchr(host, ':') ? AF_INET6 : AF_INET;
    if (inet_pton(family, host, address) == 1)
        return is_own(interfaces, family, address);
    size_t length = strcspn(own, ".");
    return strcasecmp(host, "localhost") == 0 || (strcspn(host, ".") == length && strncasecmp(host, own, length) == 0);
}

static void favour_local(struct pool *pool)
{
    char own[256] = "";
    gethostname(own, sizeof own - 1);
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        interfaces = NULL;
    for (size_t i = pool->drawn, front = i; i < pool->list.count; i++)
        if (names_this_machine(pool->list.entries[i].name.host, own, interfaces))
            swap(&pool->list.entries[front++], &pool->list.entries[i]);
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

/* A job's past runs are known only to the servers that had them, which a random sample of a large pool would miss. By
 * rendezvous hashing its homes stay the same for every client, and as servers come and go. */
static void favour_homes(struct pool *pool)
{
    struct server_entry *entries = pool->list.entries + pool->drawn;
    size_t count = pool->list.count - pool->drawn;
    uint64_t best[POOL_HOMES];
    for (size_t i = 0; i < count && count > POOL_HOMES; i++) {
        uint64_t score = affinity(pool->job, &entries[i]);
        size_t weakest = i < POOL_HOMES ? i : 0;
        for (size_t j = 1; j < POOL_HOMES && i >= POOL_HOMES; j++)
            weakest = best[j] < best[weakest] ? j : weakest;
        if (i < POOL_HOMES || score > best[weakest]) {
            best[weakest] = score;
            swap(&entries[weakest], &entries[i]);
        }
    }
}

void pool_arrange(struct pool *pool)
{
    if (pool->shuffles)
        shuffle(pool);
    if (pool->job)
        favour_homes(pool);
    if (pool->favours_local)
        favour_local(pool);
}

static int by_name(const void *left, const void *right)
{
    return strverscmp(((const struct server_entry *)left)->name.text, ((const struct server_entry *)right)->name.text);
}

/* A name with one address of each family is one server, so only one family counts. */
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
static bool expand_next(struct pool *pool)
{
    static struct server_entry found[MOST_ADDRESSES];
    struct server_list *list = &pool->list;
    size_t count = list->takes_all ? 0 : list_addresses(&list->entries[pool->drawn].name, found);
    struct server_entry *entries = count > 1 ? reallocarray(list->entries, list->count + count, sizeof *entries) : NULL;
    if (!entries)
        return false;
    list->entries = entries;
    entries += pool->drawn;
    qsort(found, count, sizeof *found, by_name);
    memmove(entries + count, entries + 1, (list->count - pool->drawn - 1) * sizeof *entries);
    memcpy(entries, found, count * sizeof *entries);
    list->count += count - 1;
    pool_arrange(pool);
    return true;
}

static void *ask(void *context)
{
    struct member *member = context;
    if (peer_connect(&member->peer, &member->settings))
        member->answer = peer_ask(&member->peer, json_incref(member->question));
    explicit_bzero(&member->settings, sizeof member->settings);
    pthread_mutex_lock(&lock);
    member->finished = true;
    if (member->abandoned)
        destroy(member);
    pthread_cond_signal(&progress);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static struct member *enrol(struct pool *pool, const struct server_entry *server, const json_t *question)
{
    struct member **members = reallocarray(pool->members, pool->member_count + 1, sizeof *members);
    if (members)
        pool->members = members;
    struct member *member = members ? calloc(1, sizeof *member) : NULL;
    if (!member) {
        log_warn("skipping %s: there is no memory left to ask it.", server->name.text);
        return NULL;
    }
    member->peer.server = *server;
    member->settings = pool->settings;
    member->question = json_deep_copy(question);
    json_t *numbers = json_array();
    for (unsigned i = 0; i < server->devices.count; i++)
        json_array_append_new(numbers, json_integer(server->devices.numbers[i]));
    json_object_set_new(member->question, "devices", numbers);
    return members[pool->member_count++] = member;
}

void pool_ask(struct pool *pool, size_t count, const json_t *question)
{
    for (; count > 0 && pool->drawn < pool->list.count; count--) {
        while (expand_next(pool))
            continue;
        struct member *member = enrol(pool, &pool->list.entries[pool->drawn++], question);
        if (member && (pool->list.count == 1 || pace_start_thread("yonder-ask", ask, member) != 0))
            ask(member);
    }
}

void pool_collect(struct pool *pool, int64_t patience_us)
{
    int64_t deadline = deadline_in(patience_us);
    pthread_mutex_lock(&lock);
    for (;;) {
        bool all = true;
        for (size_t i = 0; i < pool->member_count; i++)
            all = (pool->members[i]->answered = pool->members[i]->finished) && all;
        if (all || (patience_us >= 0 && deadline_left(deadline) == 0))
            break;
        pace_wait(&progress, &lock, patience_us < 0 ? PEER_PATIENCE_US : deadline_left(deadline));
    }
    pthread_mutex_unlock(&lock);
}

bool pool_is_first(const struct pool *pool, size_t index)
{
    const json_t *id = json_object_get(pool->members[index]->answer, "id");
    for (size_t i = 0; id && i < pool->member_count; i++)
        if (pool->members[i]->seen && json_equal(id, json_object_get(pool->members[i]->answer, "id")))
            return false;
    return true;
}

static json_t *report(const struct member *member)
{
    const char *server = peer_name(&member->peer);
    const char *refusal = json_string_value(json_object_get(member->answer, "error"));
    char sentence[sizeof member->peer.admission.problem];
    snprintf(sentence, sizeof sentence, "%s %.300s.", server, refusal ? refusal : "");
    /* A path in the sentence need not be UTF-8. */
    char clean[sizeof sentence];
    text_clean(clean, sizeof clean, member->answer ? sentence : member->peer.admission.problem);
    json_t *result = member->answer && !refusal ? json_copy(member->answer) : json_pack("{s:s}", "error", clean);
    text_clean(clean, sizeof clean, server);
    json_object_set_new(result, "server", json_string(clean));
    json_object_del(result, "id");
    return result;
}

json_t *pool_survey(json_t *question)
{
    struct pool pool;
    json_t *results = pool_open(&pool) == 0 ? json_array() : NULL;
    for (size_t i = 0; results && pool.drawn < pool.list.count;) {
        pool_ask(&pool, SURVEY_WAVE, question);
        pool_collect(&pool, -1);
        for (; i < pool.member_count; i++) {
            if (pool_is_first(&pool, i))
                json_array_append_new(results, report(pool.members[i]));
            pool.members[i]->seen = true;
            peer_disconnect(&pool.members[i]->peer);
        }
    }
    pool_close(&pool);
    json_decref(question);
    return results;
}

size_t pool_warn_of_failures(const json_t *servers)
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
