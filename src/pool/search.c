#include "pool/search.h"

#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { STRAGGLER_US = 500000, MOST_EXPLAINED = 8 };

int search_open(struct search *search, const struct request *request)
{
    *search = (struct search){.request = request};
    struct pool *pool = &search->pool;
    int status = pool_open(pool);
    if (status < 0)
        return status;
    unsigned named = 0;
    for (size_t i = 0; i < pool->list.count; i++)
        named += pool->list.entries[i].devices.count;
    if (named && request->states_gpus && request->gpus != named) {
        log_error("the list of servers names %u device%s. Leave out --gpus, or the /GPU in the list.", named,
                  named == 1 ? "" : "s");
        pool_close(pool);
        return -EINVAL;
    }
    search->wish =
        (struct wish){request->policy, named ? named : request->gpus, named || request->device == DEVICE_CPU};
    /* Packing needs every client to look at the same servers first. */
    pool->shuffles = !named && request->policy != POLICY_PACK;
    /* This machine's own CPU device is the likeliest to beat a GPU. */
    pool->favours_local = !named && (request->policy == POLICY_LOCAL_FIRST || policy_predicts(&search->wish));
    pool->job = !named && policy_predicts(&search->wish) ? request->job : NULL;
    pool_arrange(pool);
    return 0;
}

void search_close(struct search *search)
{
    pool_close(&search->pool);
    free(search->offers);
    free(search->takes);
    *search = (struct search){0};
}

struct member *search_member(const struct search *search, size_t index)
{
    return (struct member *)((char *)search->offers[index] - offsetof(struct member, offer));
}

static bool read_offer(struct member *member)
{
    struct offer *offer = &member->offer;
    struct history *history = &offer->history;
    const char *kind, *device;
    json_t *past = NULL;
    int failed = 0;
    if (json_unpack(member->answer, "{s:s, s:s, s:i, s:i, s:i, s:F, s:F, s:F, s?o}", "kind", &kind, "device", &device,
                    "available", &offer->available, "possible", &offer->possible, "leases", &offer->crowding.leases,
                    "load", &offer->crowding.load, "utilisation", &offer->crowding.utilisation, "idle_watts",
                    &offer->idle_watts, "history", &past) < 0 ||
        (past && json_unpack(past, "{s:i, s:F, s:F, s:F, s:F, s:i, s:F, s:b}", "runs", &history->runs, "seconds",
                             &history->seconds, "gpu_seconds", &history->gpu_seconds, "round_trips",
                             &history->round_trips, "latency", &history->latency, "metered_runs",
                             &history->metered_runs, "joules", &history->joules, "failed", &failed) < 0))
        return false;
    history->failed = failed;
    text_clean(offer->device, sizeof offer->device, device);
    offer->cpu = strcmp(kind, "cpu") == 0;
    offer->local = peer_is_local(&member->peer);
    offer->latency = peer_latency(&member->peer);
    return true;
}

/* Returns whether the member makes an offer. A problem is an error where no other server can stand in. */
static bool take_answer(struct search *search, size_t index)
{
    struct member *member = search->pool.members[index];
    struct admission *admission = &member->peer.admission;
    bool repeated = !search->pool.list.takes_all && !pool_is_first(&search->pool, index);
    member->seen = true;
    if (member->answer && !read_offer(member))
        snprintf(admission->problem, sizeof admission->problem,
                 "%s made no offer. Install the same version of Yonder on both.", peer_name(&member->peer));
    else if (member->answer && !repeated && admission_choose_transport(admission) != TRANSPORT_AUTO)
        return true;
    if (search->pool.list.takes_all || search->pool.list.count == 1)
        log_error("%s", admission->problem);
    else if (!repeated)
        log_warn("skipping a server: %s", admission->problem);
    peer_disconnect(&member->peer);
    return false;
}

static bool is_wanted_kind(const struct search *search, const struct offer *offer)
{
    return search->request->device == DEVICE_NONE || offer->cpu == (search->request->device == DEVICE_CPU);
}

static bool take_answers(struct search *search)
{
    struct pool *pool = &search->pool;
    struct offer **offers = reallocarray(search->offers, pool->member_count + 1, sizeof *offers);
    search->offers = offers ? offers : search->offers;
    unsigned *takes = reallocarray(search->takes, pool->member_count + 1, sizeof *takes);
    search->takes = takes ? takes : search->takes;
    if (!offers || !takes)
        return false;
    for (size_t i = 0; i < pool->member_count; i++) {
        struct member *member = pool->members[i];
        if (!member->answered || member->seen || !take_answer(search, i))
            continue;
        offers[search->count++] = &member->offer;
        if (!is_wanted_kind(search, &member->offer))
            member->offer.available = member->offer.possible = 0;
        /* A pool may have more servers than we may have descriptors. */
        if (!member->offer.available && pool->member_count > MOST_EXPLAINED)
            peer_disconnect(&member->peer);
    }
    /* Who names one server has chosen its kind of device. */
    search->wish.trusts_cpu = search->wish.trusts_cpu || pool->list.count == 1;
    if (!pool->list.takes_all)
        policy_rank(&search->wish, offers, search->count);
    return true;
}

static bool make_plan(struct search *search, bool ever)
{
    if (!search->pool.list.takes_all) {
        if (!policy_plan(&search->wish, search->offers, search->count, ever, search->takes))
            return false;
        size_t servers = 0;
        for (size_t i = 0; i < search->count; i++)
            servers += search->takes[i] > 0;
        return servers <= LINK_MAX_SERVERS;
    }
    bool whole = search->count == search->pool.list.count;
    for (size_t i = 0; i < search->count; i++) {
        search->takes[i] = ever ? search->offers[i]->possible : search->offers[i]->available;
        whole = whole && search->takes[i] > 0;
    }
    return whole;
}

static void warn_of_stragglers(const struct pool *pool)
{
    for (size_t i = 0; i < pool->member_count; i++)
        if (!pool->members[i]->answered)
            log_warn("skipping a server: %s is slow to answer.", peer_name(&pool->members[i]->peer));
}

bool search_plan(struct search *search)
{
    struct pool *pool = &search->pool;
    json_t *question = request_to_json(search->request, "offer");
    if (!policy_predicts(&search->wish))
        json_object_del(question, "job");
    bool planned = false;
    while (!search->exhausted &&
           !(planned = policy_is_satisfied(&search->wish, search->offers, search->count) && make_plan(search, false))) {
        search->exhausted = pool->list.takes_all || pool->drawn == pool->list.count;
        size_t sample = policy_sample_size(pool->member_count) + (pool->job && !pool->drawn ? POOL_HOMES : 0);
        pool_ask(pool, pool->list.takes_all ? pool->list.count : sample, question);
        pool_collect(pool, search->exhausted ? -1 : STRAGGLER_US);
        if (!take_answers(search))
            break;
    }
    json_decref(question);
    if (planned)
        warn_of_stragglers(pool);
    return planned || (search->takes && make_plan(search, false));
}

bool search_plan_to_wait(struct search *search)
{
    return search->takes && make_plan(search, true);
}

static void describe_offer(const struct search *search, size_t index, char *text, size_t capacity)
{
    const struct member *member = search_member(search, index);
    const struct offer *offer = &member->offer;
    const char *reason = json_string_value(json_object_get(member->answer, "reason"));
    text_append(text, capacity, "%s ", peer_name(&member->peer));
    if (!is_wanted_kind(search, offer))
        text_append(text, capacity, "has %s, which --device rules out", offer->device);
    else if (!offer->eligible && !search->pool.list.takes_all)
        text_append(text, capacity,
                    "has only the CPU device, on which this job is not known to run (try it with --device cpu)");
    else if (reason && *reason)
        text_clean(text + strlen(text), capacity - strlen(text), reason);
    else
        text_append(text, capacity, "has %u x %s free", offer->available, offer->device);
}

void search_explain_refusal(struct search *search)
{
    const struct server_list *list = &search->pool.list;
    if ((list->takes_all && search->count < list->count) || (list->count == 1 && search->count == 0))
        return; /* the cause has been logged */
    if (search->count == 0) {
        log_error("none of the %zu servers can be used. Check the list and the key.", list->count);
        return;
    }
    char wanted[128], text[600] = "";
    request_describe(search->request, search->wish.gpus, wanted, sizeof wanted);
    bool later = search_plan_to_wait(search);
    const char *advice = later ? "Use --wait to queue for it" : "Ask for less, or use other servers";
    if (search->count == 1) {
        describe_offer(search, 0, text, sizeof text);
        log_error("cannot lease %s%s: %s. %s.", wanted, later ? " now" : "", text, advice);
        return;
    }
    log_error("cannot lease %s%s. %s. On offer:", wanted, later ? " now" : "", advice);
    for (size_t i = 0; i < search->count && i < MOST_EXPLAINED; i++) {
        text[0] = '\0';
        describe_offer(search, i, text, sizeof text);
        log_error("  %s.", text);
    }
    if (search->count > MOST_EXPLAINED)
        log_error("  and %zu more, which \"yonder status\" shows.", search->count - MOST_EXPLAINED);
}

static void print_offer(const struct member *member)
{
    const struct offer *offer = &member->offer;
    const char *source = json_string_value(json_object_get(member->answer, "energy_source"));
    char seconds[24] = "-", joules[40] = "-";
    if (offer->eligible && offer->seconds >= 0)
        snprintf(seconds, sizeof seconds, "%.3g s", offer->seconds);
    if (offer->eligible && offer->joules >= 0)
        snprintf(joules, sizeof joules, "%.4g J%s", offer->joules,
                 source && strcmp(source, "estimate") == 0 ? " (estimate)" : "");
    printf("%-22s %-30s %4u %6u %5.2f %7.0f us %9s  %s\n", peer_name(&member->peer), offer->device, offer->available,
           offer->crowding.leases, offer->crowding.load, offer->latency * 1e6, seconds, joules);
}

void search_print(const struct search *search, bool waiting, double seconds)
{
    const struct offer *best = NULL;
    fputs(waiting ? "Would wait for" : "Would use", stdout);
    for (size_t i = 0; i < search->count; i++) {
        const struct member *member = search_member(search, i);
        const json_t *devices = json_object_get(member->answer, "devices");
        for (unsigned taken = 0; taken < search->takes[i]; taken++) {
            printf("%s%s", best ? "," : " ", peer_name(&member->peer));
            if (!waiting)
                printf("/%d", (int)json_integer_value(json_array_get(devices, taken)));
            best = best ? best : &member->offer;
        }
    }
    const struct pool *pool = &search->pool;
    const char *reason = pool->list.takes_all ? "the list names the devices"
                         : waiting            ? "no server has room now"
                                              : policy_reason(&search->wish, best);
    printf(": %s.\nAsked %zu of %zu servers in %.1f ms.\n\n", reason, pool->member_count, pool->list.count,
           seconds * 1e3);
    printf("%-22s %-30s %4s %6s %5s %10s %9s  %s\n", "SERVER", "DEVICE", "FREE", "LEASES", "LOAD", "LATENCY", "TIME",
           "ENERGY");
    for (size_t i = 0; i < search->count; i++)
        print_offer(search_member(search, i));
}
