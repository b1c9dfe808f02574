#include "server/lease/scheduler.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* A lease is held once its debt passes this. A smaller value would switch the device between contexts more
     * often. */
    QUANTUM = 4000,
    MOST_SAVED = 100000,
    DEEP_DEBT = 1000000,
    MOST_DEBT = 30000000,
    /* For CREDITOR_SPAN after it last wanted the device, a lease is still owed the time that others overused. For
     * RIVAL_SPAN it still counts as contending. */
    CREDITOR_SPAN = 100000,
    RIVAL_SPAN = 1000000,
    /* For URGENT_SPAN after its work has ended, a lease still keeps lower ones out: its next is probably on the way. */
    URGENT_SPAN = 1000,
    STUCK_SPAN = 2000000,
    REPRIEVE = 20000,
    /* The time constants of the moving averages. */
    LOAD_MEMORY = 5000000,
    UTILISATION_MEMORY = 1000000,
    SERVICE_MEMORY = 60000000,
};

void contender_init(struct contender *contender)
{
    /* A new lease starts with a full load, as if it were already using the device. Otherwise leases granted in a burst
     * would all be placed on one device that still looks idle. */
    *contender = (struct contender){.weight = 1, .load = 1, .quiet = RIVAL_SPAN};
}

static double blend(double average, double sample, double elapsed, double memory)
{
    return sample + (average - sample) * exp(-elapsed / memory);
}

/* Workers report how long they had work queued, and the device slices its time among all that have. So where the
 * reports add up to more than the step, each is scaled down. */
static void measure(struct contender **contenders, size_t count, double elapsed)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += contenders[i]->busy;
    for (size_t i = 0; i < count; i++) {
        struct contender *contender = contenders[i];
        contender->used = total > elapsed ? contender->busy * elapsed / total : contender->busy;
        contender->wanted = contender->waiting ? elapsed : fmin(contender->busy, elapsed);
        contender->delayed += fmax(0, contender->wanted - contender->used);
        contender->quiet = contender->wanted > 0 ? 0 : contender->quiet + elapsed;
        contender->attained = blend(contender->attained, 0, elapsed, SERVICE_MEMORY) + contender->used;
        contender->load = blend(contender->load, contender->wanted / elapsed, elapsed, LOAD_MEMORY);
        contender->utilisation = blend(contender->utilisation, contender->used / elapsed, elapsed, UTILISATION_MEMORY);
    }
}

/* An outranked lease is allotted no more than its share, so the higher ones owe it nothing else. */
static void rank_by_priority(struct contender **contenders, size_t count, double elapsed)
{
    enum priority working = PRIORITY_LOW, recent = PRIORITY_LOW;
    for (size_t i = 0; i < count; i++) {
        if (contenders[i]->quiet < URGENT_SPAN && contenders[i]->priority > working)
            working = contenders[i]->priority;
        if (contenders[i]->quiet < RIVAL_SPAN && contenders[i]->priority > recent)
            recent = contenders[i]->priority;
    }
    for (size_t i = 0; i < count; i++) {
        struct contender *contender = contenders[i];
        contender->outranked = contender->priority < working;
        contender->is_watched = contender->priority < recent && contender->quiet < RIVAL_SPAN;
        contender->claimed = fmin(contender->wanted, contender->outranked ? contender->share * elapsed : elapsed);
    }
}

static uintptr_t group_of(const struct contender *contender)
{
    return (uintptr_t)(contender->group ? contender->group : contender);
}

/* Orders by the rank of the group, keeps each group together, and orders its members by their own ranks. */
static int by_rank(const void *left, const void *right)
{
    const struct contender *a = *(struct contender *const *)left, *b = *(struct contender *const *)right;
    if (a->group_rank != b->group_rank)
        return a->group_rank < b->group_rank ? -1 : 1;
    if (group_of(a) != group_of(b))
        return group_of(a) < group_of(b) ? -1 : 1;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

struct group {
    size_t size;
    double weight, wanted, attained;
};

/* Adds up the group at the start of a sorted array. Its weight is that of the member that wants the device most, since
 * a lease that has just ended keeps an old one. */
static struct group first_group(struct contender **contenders, size_t count)
{
    struct group group = {0};
    for (double most = -1; group.size < count && group_of(contenders[group.size]) == group_of(*contenders);
         group.size++) {
        const struct contender *member = contenders[group.size];
        group.wanted += member->claimed;
        group.attained += member->attained;
        if (member->wanted > most) {
            most = member->wanted;
            group.weight = member->weight;
        }
    }
    return group;
}

/* The credit scheduler serves first those that want least for their weight, so that what they leave is divided among
 * the rest. The other serves first those that have had least lately. Returns the sum of the groups' weights. */
static double sort_for_allotting(bool by_credit, struct contender **contenders, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        contenders[i]->rank = by_credit ? contenders[i]->claimed : contenders[i]->attained;
        contenders[i]->group_rank = 0;
    }
    qsort(contenders, count, sizeof *contenders, by_rank);
    double weights = 0;
    for (size_t i = 0; i < count;) {
        struct group group = first_group(contenders + i, count - i);
        weights += group.weight;
        for (size_t end = i + group.size; i < end; i++)
            contenders[i]->group_rank = (by_credit ? group.wanted : group.attained) / group.weight;
    }
    qsort(contenders, count, sizeof *contenders, by_rank);
    return weights;
}

/* Allots the step's time to the groups and, within each, to its members, and charges each for what it has used. */
static void allot(enum scheduler scheduler, struct contender **contenders, size_t count, double elapsed)
{
    bool by_credit = scheduler == SCHEDULER_CREDIT;
    double weights = sort_for_allotting(by_credit, contenders, count), left = elapsed, debts = 0;
    for (size_t i = 0; i < count;) {
        struct group group = first_group(contenders + i, count - i);
        double due = by_credit && weights > group.weight ? left * group.weight / weights : left;
        weights -= group.weight;
        for (size_t end = i + group.size; i < end; i++) {
            struct contender *contender = contenders[i];
            double allotted = fmin(contender->claimed, by_credit ? due / (double)(end - i) : due);
            contender->credit = fmax(-MOST_DEBT, contender->credit + allotted - contender->used);
            debts += fmax(0, -contender->credit);
            due -= allotted;
            left -= allotted;
        }
    }
    /* Credit is capped at what others owe, plus a little, so that a lease cannot save up for a long burst. */
    for (size_t i = 0; i < count; i++)
        contenders[i]->credit = fmin(contenders[i]->credit, debts + MOST_SAVED);
}

/* If every lease that has lately wanted the device is in debt, nobody is there to be repaid, and holding them would
 * only idle the device. So all debts are lowered by the smallest. */
static void forgive(struct contender **contenders, size_t count)
{
    double best = -MOST_DEBT;
    for (size_t i = 0; i < count; i++)
        if (contenders[i]->quiet < CREDITOR_SPAN)
            best = fmax(best, contenders[i]->credit);
    for (size_t i = 0; i < count && best < 0; i++)
        if (contenders[i]->credit < 0)
            contenders[i]->credit = fmin(0, contenders[i]->credit - best);
}

/* A held lease's queued work may wait for a later launch, which the hold keeps back: a deadlock. So a lease that stays
 * both held and busy for STUCK_SPAN is let go for REPRIEVE. The span doubles each time, so that a lease with merely
 * long kernels gains little. */
static bool is_reprieved(struct contender *contender, double elapsed)
{
    double span = ldexp(STUCK_SPAN, contender->reprieves);
    if (contender->stuck >= span + REPRIEVE) {
        contender->stuck = 0;
        contender->reprieves++;
    } else if (contender->stuck >= span || (contender->waiting && contender->busy > 0)) {
        contender->stuck += elapsed;
    }
    return contender->stuck >= span;
}

static bool must_yield(const struct contender *contender)
{
    return contender->outranked && (contender->share == 0 || contender->credit <= 0);
}

static void decide(struct contender **contenders, size_t count, double elapsed)
{
    const struct contender *richest = NULL; /* wants the device; never held, so the device never idles */
    size_t rivals = 0;
    for (size_t i = 0; i < count; i++) {
        rivals += contenders[i]->quiet < RIVAL_SPAN;
        if (contenders[i]->wanted > 0 && !must_yield(contenders[i]) &&
            (!richest || contenders[i]->credit > richest->credit))
            richest = contenders[i];
    }
    for (size_t i = 0; i < count; i++) {
        struct contender *contender = contenders[i];
        contender->contended = rivals > (contender->quiet < RIVAL_SPAN);
        bool owes = richest && contender != richest && contender->credit < (contender->held ? 0 : -QUANTUM);
        owes = owes || must_yield(contender);
        contender->held = owes && !is_reprieved(contender, elapsed);
        contender->is_deep_in_debt = contender->credit < -DEEP_DEBT;
        if (!owes)
            contender->stuck = contender->reprieves = 0;
    }
}

void scheduler_step(enum scheduler scheduler, struct contender **contenders, size_t count, double elapsed)
{
    measure(contenders, count, elapsed);
    rank_by_priority(contenders, count, elapsed);
    allot(scheduler, contenders, count, elapsed);
    forgive(contenders, count);
    decide(contenders, count, elapsed);
}
