#include "pool/policy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Choosing the better of two random servers already evens out load. A larger sample allows for servers that are down or
 * full. */
enum { FIRST_SAMPLE = 8, LARGEST_SAMPLE = 64 };

static const double saturated = 0.9;

/* Sharing a device always saves a little idle energy, so by joules alone every job would go to one device. Each unit of
 * load therefore raises a device's cost by this part. */
static const double handicap_for_a_rival = 0.05;

/* Larger than any real cost: an offer that has it added ranks after all that do not. */
static const double behind = 1e9;

double policy_spread_cost(struct contention contention)
{
    return contention.load + 0.01 * contention.leases;
}

double policy_pack_cost(struct contention contention)
{
    return contention.utilisation >= saturated ? 1 + policy_spread_cost(contention) : -(double)contention.leases;
}

static double mean(double a, unsigned a_count, double b, unsigned b_count)
{
    return a_count + b_count ? (a * a_count + b * b_count) / (a_count + b_count) : 0;
}

void history_merge(struct history *sum, const struct history *more)
{
    sum->seconds = mean(sum->seconds, sum->runs, more->seconds, more->runs);
    sum->gpu_seconds = mean(sum->gpu_seconds, sum->runs, more->gpu_seconds, more->runs);
    sum->round_trips = mean(sum->round_trips, sum->runs, more->round_trips, more->runs);
    sum->latency = mean(sum->latency, sum->runs, more->latency, more->runs);
    sum->joules = mean(sum->joules, sum->metered_runs, more->joules, more->metered_runs);
    sum->runs += more->runs;
    sum->metered_runs += more->metered_runs;
    sum->failed = sum->failed || more->failed;
}

bool policy_predicts(const struct goal *goal)
{
    return goal->policy == POLICY_TIME || goal->policy == POLICY_ENERGY;
}

static void predict(struct offer *offer, const struct history *history)
{
    offer->seconds = offer->joules = -1;
    if (!history->runs)
        return;
    double elsewhere =
        MAX(0, history->seconds - history->gpu_seconds + history->round_trips * (offer->latency - history->latency));
    offer->seconds = elsewhere + history->gpu_seconds * (1 + offer->contention.load);
    /* The job is charged idle power for the time by which it keeps the device awake: its whole length on a vacant
     * device, and on a leased one only the time by which it delays the others. */
    double awake =
        offer->contention.leases ? history->gpu_seconds * MIN(offer->contention.utilisation, 1) : offer->seconds;
    if (history->metered_runs)
        offer->joules = history->joules + offer->idle_watts * awake;
}

static double measure(const struct goal *goal, const struct offer *offer)
{
    return goal->policy == POLICY_TIME ? offer->seconds : offer->joules;
}

static struct history history_of_kind(const struct offer *offer, struct offer *const *offers, size_t count)
{
    struct history history = {0};
    for (size_t i = 0; i < count; i++)
        if (offers[i]->history.runs + offers[i]->history.failed && offers[i]->cpu == offer->cpu &&
            strcmp(offers[i]->device, offer->device) == 0)
            history_merge(&history, &offers[i]->history);
    return history;
}

/* A GPU on which the job has not run is taken to be as good as the best on which it has, so that each gets a try. */
static void predict_all(const struct goal *goal, struct offer **offers, size_t count)
{
    struct history best = {0};
    double least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        struct offer *offer = offers[i];
        struct history history = history_of_kind(offer, offers, count);
        predict(offer, &history);
        offer->eligible = !offer->cpu || goal->trusts_cpu || (history.runs && !history.failed);
        if (!offer->cpu && measure(goal, offer) >= 0 && measure(goal, offer) < least) {
            least = measure(goal, offer);
            best = history;
        }
    }
    for (size_t i = 0; i < count; i++) {
        struct offer *offer = offers[i];
        if (!offer->cpu && offer->seconds < 0)
            predict(offer, &best);
        /* An offer with no prediction ranks last. But if the job has run on no GPU yet, GPUs rank first, so that one
         * gets measured. */
        double unknown = offer->cpu || best.runs ? behind : -behind;
        double handicap = goal->policy == POLICY_ENERGY ? 1 + handicap_for_a_rival * offer->contention.load : 1;
        offer->cost = measure(goal, offer) >= 0 ? measure(goal, offer) * handicap
                                                : unknown + policy_spread_cost(offer->contention);
    }
}

static int best_first(const void *left, const void *right)
{
    const struct offer *a = *(struct offer *const *)left, *b = *(struct offer *const *)right;
    if (a->eligible != b->eligible)
        return a->eligible ? -1 : 1;
    if (a->draining != b->draining)
        return a->draining ? 1 : -1;
    if (a->swaps != b->swaps)
        return a->swaps ? 1 : -1;
    if (a->cost != b->cost)
        return a->cost < b->cost ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static bool has_gpu(struct offer *const *offers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!offers[i]->cpu)
            return true;
    return false;
}

void policy_rank(const struct goal *goal, struct offer **offers, size_t count)
{
    bool gpus_exist = has_gpu(offers, count);
    for (size_t i = 0; i < count; i++) {
        struct offer *offer = offers[i];
        offer->order = i;
        offer->seconds = offer->joules = -1;
        offer->eligible = !offer->cpu || goal->trusts_cpu || !gpus_exist;
        offer->cost =
            goal->policy == POLICY_PACK ? policy_pack_cost(offer->contention) : policy_spread_cost(offer->contention);
        if (goal->policy == POLICY_LOCAL_FIRST && !offer->local)
            offer->cost += behind;
    }
    if (policy_predicts(goal))
        predict_all(goal, offers, count);
    if (count > 0)
        qsort(offers, count, sizeof *offers, best_first);
}

static unsigned supply(const struct offer *offer, bool ever)
{
    return !offer->eligible ? 0 : ever ? offer->possible : offer->available;
}

static bool plan_across(unsigned gpus, bool cpu, struct offer *const *offers, size_t count, bool ever, unsigned *takes)
{
    for (size_t i = 0; i < count; i++) {
        unsigned has = offers[i]->cpu == cpu ? supply(offers[i], ever) : 0;
        gpus -= takes[i] = has < gpus ? has : gpus;
    }
    return gpus == 0;
}

bool policy_plan(const struct goal *goal, struct offer *const *offers, size_t count, bool ever, unsigned *takes)
{
    memset(takes, 0, count * sizeof *takes);
    for (size_t i = 0; i < count; i++) {
        unsigned has = supply(offers[i], ever);
        if (has > 0 && has >= goal->gpus) {
            takes[i] = goal->gpus ? goal->gpus : has;
            return true;
        }
    }
    return goal->gpus > 1 && count > 0 &&
           (plan_across(goal->gpus, offers[0]->cpu, offers, count, ever, takes) ||
            plan_across(goal->gpus, !offers[0]->cpu, offers, count, ever, takes));
}

bool policy_is_satisfied(const struct goal *goal, struct offer *const *offers, size_t count)
{
    unsigned devices[2] = {0};
    bool has_room = goal->policy != POLICY_PACK;
    for (size_t i = 0; i < count; i++) {
        devices[offers[i]->cpu] += offers[i]->swaps ? 0 : supply(offers[i], false);
        has_room = has_room || (supply(offers[i], false) && offers[i]->contention.utilisation < saturated);
    }
    unsigned most = devices[0] > devices[1] ? devices[0] : devices[1];
    return most > 0 && most >= goal->gpus && has_room && (goal->trusts_cpu || has_gpu(offers, count));
}

size_t policy_sample_size(size_t asked)
{
    return asked < FIRST_SAMPLE ? FIRST_SAMPLE : asked < LARGEST_SAMPLE ? asked : LARGEST_SAMPLE;
}

const char *policy_reason(const struct goal *goal, const struct offer *best)
{
    if (best->swaps)
        return "no server has room, and it can make some by swapping";
    if (goal->policy == POLICY_PACK)
        return best->contention.utilisation < saturated ? "it is the fullest with room and time to spare"
                                                        : "all are saturated, and it has the least load";
    if (goal->policy == POLICY_LOCAL_FIRST)
        return best->local ? "it is on this machine" : "no server on this machine has room, and it has the least load";
    if (!policy_predicts(goal))
        return "it has the least load";
    if (measure(goal, best) < 0)
        return "nothing is on record of this job on such a device, and it has the least load";
    return goal->policy == POLICY_TIME ? "it is predicted to finish first" : "it is predicted to take the least energy";
}
