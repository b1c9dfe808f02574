#include "pool/search.h"

#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { STRAGGLER_US = 500000, MOST_EXPLAINED = 8 };

int search_open(struct search *search, const struct pool_config *config, const struct request *request)
{
    *search = (struct search){.request = request};
    struct fanout *fanout = &search->fanout;
    int status = fanout_open(fanout, config);
    if (status < 0)
        return status;
    unsigned named = 0;
    for (size_t i = 0; i < fanout->list.count; i++)
        named += fanout->list.entries[i].devices.count;
    if (named && request->states_gpus && request->gpus != named) {
        log_error("the list of servers names %u device%s. Leave out --gpus, or the /GPU in the list.", named,
                  named == 1 ? "" : "s");
        fanout_close(fanout);
        return -EINVAL;
    }
    search->goal =
        (struct goal){request->policy, named ? named : request->gpus, named || request->device == DEVICE_CPU};
    /* `pack` fills the same servers first only if every client asks them in the same order, so it does not shuffle. */
    fanout->shuffles = !named && request->policy != POLICY_PACK;
    /* The predicting policies ask this machine too: with no network in between, its CPU device is the likeliest to beat
     * a GPU. */
    fanout->favours_local = !named && (request->policy == POLICY_LOCAL_FIRST || policy_predicts(&search->goal));
    fanout->job = !named && policy_predicts(&search->goal) ? request->job : NULL;
    fanout_arrange(fanout);
    return 0;
}

void search_close(struct search *search)
{
    fanout_close(&search->fanout);
    free(search->offers);
    free(search->takes);
    *search = (struct search){0};
}

struct candidate *search_candidate(const struct search *search, size_t index)
{
    return (struct candidate *)((char *)search->offers[index] - offsetof(struct candidate, offer));
}

static bool read_offer(struct candidate *candidate)
{
    struct offer *offer = &candidate->offer;
    struct history *history = &offer->history;
    const char *kind, *device;
    json_t *past = NULL;
    int failed = 0;
    if (json_unpack(candidate->answer, "{s:s, s:s, s:i, s:i, s:i, s:F, s:F, s:F, s?o}", "kind", &kind, "device",
                    &device, "available", &offer->available, "possible", &offer->possible, "leases",
                    &offer->contention.leases, "load", &offer->contention.load, "utilisation",
                    &offer->contention.utilisation, "idle_watts", &offer->idle_watts, "history", &past) < 0 ||
        (past && json_unpack(past, "{s:i, s:F, s:F, s:F, s:F, s:i, s:F, s:b}", "runs", &history->runs, "seconds",
                             &history->seconds, "gpu_seconds", &history->gpu_seconds, "round_trips",
                             &history->round_trips, "latency", &history->latency, "metered_runs",
                             &history->metered_runs, "joules", &history->joules, "failed", &failed) < 0))
        return false;
    history->failed = failed;
    text_clean(offer->device, sizeof offer->device, device);
    offer->cpu = strcmp(kind, "cpu") == 0;
    offer->swaps = json_is_true(json_object_get(candidate->answer, "swaps"));
    offer->draining = json_is_true(json_object_get(candidate->answer, "draining"));
    offer->local = control_client_is_local(&candidate->client);
    offer->latency = control_client_latency(&candidate->client);
    return true;
}

/* Returns whether the candidate has made a usable offer. If not, that is an error where no other server can take its
 * part, and otherwise a warning. */
static bool take_answer(struct search *search, size_t index)
{
    struct candidate *candidate = search->fanout.candidates[index];
    struct admission *admission = &candidate->client.admission;
    bool repeated = !search->fanout.list.takes_all && !fanout_is_first(&search->fanout, index);
    candidate->seen = true;
    if (candidate->answer && !read_offer(candidate))
        snprintf(admission->problem, sizeof admission->problem,
                 "%s made no offer. Install the same version of Yonder on both.",
                 control_client_name(&candidate->client));
    else if (candidate->answer && !repeated && admission_choose_transport(admission) != TRANSPORT_AUTO)
        return true;
    search->has_unreachable = search->has_unreachable || control_client_is_unreachable(&candidate->client);
    search->error = candidate->client.error;
    if (search->request->quiet)
        log_debug("%s", admission->problem);
    else if (search->fanout.list.takes_all || search->fanout.list.count == 1)
        log_error("%s", admission->problem);
    else if (!repeated)
        log_warn("skipping a server: %s", admission->problem);
    control_client_disconnect(&candidate->client);
    return false;
}

static bool is_wanted_kind(const struct search *search, const struct offer *offer)
{
    return search->request->device == DEVICE_NONE || offer->cpu == (search->request->device == DEVICE_CPU);
}

static bool take_answers(struct search *search)
{
    struct fanout *fanout = &search->fanout;
    struct offer **offers = reallocarray(search->offers, fanout->candidate_count + 1, sizeof *offers);
    search->offers = offers ? offers : search->offers;
    unsigned *takes = reallocarray(search->takes, fanout->candidate_count + 1, sizeof *takes);
    search->takes = takes ? takes : search->takes;
    if (!offers || !takes)
        return false;
    for (size_t i = 0; i < fanout->candidate_count; i++) {
        struct candidate *candidate = fanout->candidates[i];
        if (!candidate->answered || candidate->seen || !take_answer(search, i))
            continue;
        offers[search->count++] = &candidate->offer;
        if (!is_wanted_kind(search, &candidate->offer))
            candidate->offer.available = candidate->offer.possible = 0;
        /* A pool may have more servers than this process may have descriptors, so in a large one only the sessions with
         * something to offer stay open. */
        if (!candidate->offer.available && fanout->candidate_count > MOST_EXPLAINED)
            control_client_disconnect(&candidate->client);
    }
    /* A user who names a single server has chosen its kind of device, even if that is the CPU device. */
    search->goal.trusts_cpu = search->goal.trusts_cpu || fanout->list.count == 1;
    if (!fanout->list.takes_all)
        policy_rank(&search->goal, offers, search->count);
    return true;
}

static bool make_plan(struct search *search, bool ever)
{
    if (!search->fanout.list.takes_all) {
        if (!policy_plan(&search->goal, search->offers, search->count, ever, search->takes))
            return false;
        size_t servers = 0;
        for (size_t i = 0; i < search->count; i++)
            servers += search->takes[i] > 0;
        return servers <= LINK_MAX_SERVERS;
    }
    bool whole = search->count == search->fanout.list.count;
    for (size_t i = 0; i < search->count; i++) {
        search->takes[i] = ever ? search->offers[i]->possible : search->offers[i]->available;
        whole = whole && search->takes[i] > 0;
    }
    return whole;
}

static void warn_of_stragglers(const struct fanout *fanout)
{
    for (size_t i = 0; i < fanout->candidate_count; i++)
        if (!fanout->candidates[i]->answered)
            log_warn("skipping a server: %s is slow to answer.", control_client_name(&fanout->candidates[i]->client));
}

bool search_plan(struct search *search)
{
    struct fanout *fanout = &search->fanout;
    json_t *question = request_to_json(search->request, "offer");
    if (!policy_predicts(&search->goal))
        json_object_del(question, "job");
    bool planned = false;
    while (!search->exhausted &&
           !(planned = policy_is_satisfied(&search->goal, search->offers, search->count) && make_plan(search, false))) {
        search->exhausted = fanout->list.takes_all || fanout->asked == fanout->list.count;
        size_t sample =
            policy_sample_size(fanout->candidate_count) + (fanout->job && !fanout->asked ? FANOUT_PREFERRED : 0);
        fanout_ask(fanout, fanout->list.takes_all ? fanout->list.count : sample, question);
        fanout_collect(fanout, search->exhausted ? -1 : STRAGGLER_US);
        if (!take_answers(search))
            break;
    }
    json_decref(question);
    if (planned)
        warn_of_stragglers(fanout);
    return planned || (search->takes && make_plan(search, false));
}

bool search_plan_to_wait(struct search *search)
{
    return search->takes && make_plan(search, true);
}

static void describe_offer(const struct search *search, size_t index, char *text, size_t capacity)
{
    const struct candidate *candidate = search_candidate(search, index);
    const struct offer *offer = &candidate->offer;
    const char *reason = json_string_value(json_object_get(candidate->answer, "reason"));
    text_append(text, capacity, "%s ", control_client_name(&candidate->client));
    if (!is_wanted_kind(search, offer))
        text_append(text, capacity, "has %s, which --device rules out", offer->device);
    else if (!offer->eligible && !search->fanout.list.takes_all)
        text_append(text, capacity,
                    "has only the CPU device, on which this job is not known to run (try it with --device cpu)");
    else if (reason && *reason)
        text_clean(text + strlen(text), capacity - strlen(text), reason);
    else
        text_append(text, capacity, "has %u x %s free", offer->available, offer->device);
}

void search_explain_refusal(struct search *search)
{
    const struct server_list *list = &search->fanout.list;
    if ((list->takes_all && search->count < list->count) || (list->count == 1 && search->count == 0))
        return; /* the cause has been logged */
    if (search->count == 0) {
        log_error("none of the %zu servers can be used. Check the list and the key.", list->count);
        return;
    }
    char wanted[128], text[600] = "";
    request_describe(search->request, search->goal.gpus, wanted, sizeof wanted);
    bool later = search_plan_to_wait(search);
    const char *advice = !later                      ? "Ask for less, or use other servers"
                         : search->request->implicit ? "Set YONDER_WAIT=1 to queue for it"
                                                     : "Use --wait to queue for it";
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
