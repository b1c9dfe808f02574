#include "server/lease/scheduler.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* The debt at which a lease is held. Less would switch the device between contexts more often. */
    QUANTUM = 4000,
    MOST_SAVED = 100000,
    MOST_DEBT = 30000000,
    /* How long after it last wanted the device a lease is still owed what others took, and still counts as a rival. */
    CREDITOR_SPAN = 100000,
    RIVAL_SPAN = 1000000,
    STUCK_SPAN = 2000000,
    REPRIEVE = 20000,
    /* Time constants. */
    LOAD_MEMORY = 5000000,
    UTILISATION_MEMORY = 1000000,
    SERVICE_MEMORY = 60000000,
};

void sharer_init(struct sharer *sharer)
{
    /* A new lease is taken to be about to use the device, so that a burst of them is spread. */
    *sharer = (struct sharer){.weight = 1, .load = 1, .quiet = RIVAL_SPAN};
}

static double blend(double average, double sample, double elapsed, double memory)
{
    return sample + (average - sample) * exp(-elapsed / memory);
}

/* The device slices its time among the contexts that have work, so time that overlaps is divided. */
static void measure(struct sharer **sharers, size_t count, double elapsed)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += sharers[i]->busy;
    for (size_t i = 0; i < count; i++) {
        struct sharer *sharer = sharers[i];
        sharer->used = total > elapsed ? sharer->busy * elapsed / total : sharer->busy;
        sharer->wanted = sharer->waiting ? elapsed : fmin(sharer->busy, elapsed);
        sharer->delayed += fmax(0, sharer->wanted - sharer->used);
        sharer->quiet = sharer->wanted > 0 ? 0 : sharer->quiet + elapsed;
        sharer->attained = blend(sharer->attained, 0, elapsed, SERVICE_MEMORY) + sharer->used;
        sharer->load = blend(sharer->load, sharer->wanted / elapsed, elapsed, LOAD_MEMORY);
        sharer->utilisation = blend(sharer->utilisation, sharer->used / elapsed, elapsed, UTILISATION_MEMORY);
    }
}

static int by_rank(const void *left, const void *right)
{
    double a = (*(struct sharer *const *)left)->rank, b = (*(struct sharer *const *)right)->rank;
    return (a > b) - (a < b);
}

/* By weight, the most modest go first, so that what they leave is passed on to the rest. */
static void allot(enum scheduler scheduler, struct sharer **sharers, size_t count, double elapsed)
{
    bool by_weight = scheduler == SCHEDULER_CREDIT;
    double weights = 0;
    for (size_t i = 0; i < count; i++) {
        sharers[i]->rank = by_weight ? sharers[i]->wanted / sharers[i]->weight : sharers[i]->attained;
        weights += sharers[i]->weight;
    }
    qsort(sharers, count, sizeof *sharers, by_rank);
    double left = elapsed, debts = 0;
    for (size_t i = 0; i < count; i++) {
        struct sharer *sharer = sharers[i];
        double due = by_weight && weights > sharer->weight ? left * sharer->weight / weights : left;
        double allotted = fmin(sharer->wanted, due);
        sharer->credit = fmax(-MOST_DEBT, sharer->credit + allotted - sharer->used);
        debts += fmax(0, -sharer->credit);
        left -= allotted;
        weights -= sharer->weight;
    }
    /* Little can be saved up beyond what others owe. */
    for (size_t i = 0; i < count; i++)
        sharers[i]->credit = fmin(sharers[i]->credit, debts + MOST_SAVED);
}

/* A debt that nobody is left to collect would only idle the device. */
static void forgive(struct sharer **sharers, size_t count)
{
    double best = -MOST_DEBT;
    for (size_t i = 0; i < count; i++)
        if (sharers[i]->quiet < CREDITOR_SPAN)
            best = fmax(best, sharers[i]->credit);
    for (size_t i = 0; i < count && best < 0; i++)
        if (sharers[i]->credit < 0)
            sharers[i]->credit = fmin(0, sharers[i]->credit - best);
}

/* Work that is queued may wait for a launch that is held, and would then never end. The spans double, so that very long
 * kernels gain little by it. */
static bool is_reprieved(struct sharer *sharer, double elapsed)
{
    double span = ldexp(STUCK_SPAN, sharer->reprieves);
    if (sharer->stuck >= span + REPRIEVE) {
        sharer->stuck = 0;
        sharer->reprieves++;
    } else if (sharer->stuck >= span || (sharer->waiting && sharer->busy > 0)) {
        sharer->stuck += elapsed;
    }
    return sharer->stuck >= span;
}

static void decide(struct sharer **sharers, size_t count, double elapsed)
{
    const struct sharer *richest = NULL; /* of those who want the device: never held, so that it never idles */
    size_t rivals = 0;
    for (size_t i = 0; i < count; i++) {
        rivals += sharers[i]->quiet < RIVAL_SPAN;
        if (sharers[i]->wanted > 0 && (!richest || sharers[i]->credit > richest->credit))
            richest = sharers[i];
    }
    for (size_t i = 0; i < count; i++) {
        struct sharer *sharer = sharers[i];
        sharer->contended = rivals > (sharer->quiet < RIVAL_SPAN);
        bool owes = richest && sharer != richest && sharer->credit < (sharer->held ? 0 : -QUANTUM);
        sharer->held = owes && !is_reprieved(sharer, elapsed);
        if (!owes)
            sharer->stuck = sharer->reprieves = 0;
    }
}

void shares_step(enum scheduler scheduler, struct sharer **sharers, size_t count, double elapsed)
{
    measure(sharers, count, elapsed);
    allot(scheduler, sharers, count, elapsed);
    forgive(sharers, count);
    decide(sharers, count, elapsed);
}
