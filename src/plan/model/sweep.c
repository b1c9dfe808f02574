#include "plan/model/sweep.h"

#include "base/log.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* The search tries RUNGS sizes, and then PROBES a round. These are fixed, and not the number of cores, so that a plan
 * is the same on every machine. */
enum { FEW_SIZES = 16, RUNGS = 5, PROBES = 2, MOST_THREADS = 16 };

/* Replays that run side by side. */
struct batch {
    const struct trace *trace;
    const struct model *model;
    struct outcome *outcomes[SWEEP_MOST_SIZES + 1];
    size_t count;
    atomic_size_t taken;
    atomic_bool failed;
};

static void *work(void *argument)
{
    struct batch *batch = argument;
    for (size_t i; (i = batch->taken++) < batch->count;)
        if (!replay(batch->trace, batch->model, batch->outcomes[i]))
            batch->failed = true;
    return NULL;
}

static int by_size(const void *left, const void *right)
{
    const struct outcome *a = left, *b = right;
    return (a->gpus > b->gpus) - (a->gpus < b->gpus);
}

static void run_batch(struct sweep *sweep, struct batch *batch)
{
    pthread_t threads[MOST_THREADS];
    size_t wanted = (size_t)fmin(fmin((double)batch->count, MOST_THREADS), (double)sysconf(_SC_NPROCESSORS_ONLN));
    size_t started = 0;
    while (started + 1 < wanted && pthread_create(&threads[started], NULL, work, batch) == 0)
        started++;
    work(batch);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    batch->count = 0;
    batch->taken = 0;
    qsort(sweep->pools, sweep->count, sizeof *sweep->pools, by_size);
}

static void add_size(struct sweep *sweep, struct batch *batch, unsigned gpus)
{
    bool wanted = gpus >= batch->trace->widest && sweep->count < SWEEP_MOST_SIZES;
    for (size_t i = 0; i < sweep->count; i++)
        wanted = wanted && sweep->pools[i].gpus != gpus;
    if (!wanted)
        return;
    sweep->pools[sweep->count] = (struct outcome){.gpus = gpus};
    batch->outcomes[batch->count++] = &sweep->pools[sweep->count++];
}

/* Every size if there are few. Otherwise sizes in equal ratios, from the pool that the work would keep busy all the
 * time up to a GPU for every node. */
static void add_first_sizes(struct sweep *sweep, struct batch *batch)
{
    const struct trace *trace = batch->trace;
    if (sweep->nodes - trace->widest < FEW_SIZES) {
        for (unsigned gpus = trace->widest; gpus <= sweep->nodes; gpus++)
            add_size(sweep, batch, gpus);
        return;
    }
    double least = fmin(fmax(ceil(trace->gpu_seconds / trace->seconds), trace->widest), sweep->nodes);
    for (int rung = 0; rung < RUNGS; rung++)
        add_size(sweep, batch, (unsigned)round(least * pow(sweep->nodes / least, rung / (RUNGS - 1.0))));
}

/* Tries between the smallest pool that is fast enough and the largest below it. */
static void add_probes(struct sweep *sweep, struct batch *batch)
{
    const struct outcome *choice = sweep_choice(sweep);
    if (!choice)
        return;
    unsigned slow = choice > sweep->pools ? choice[-1].gpus : batch->trace->widest - 1, gap = choice->gpus - slow;
    for (unsigned probe = 1; probe <= PROBES; probe++)
        add_size(sweep, batch, slow + (gap * probe + PROBES) / (PROBES + 1));
}

int sweep_run(struct sweep *sweep, const struct trace *trace, const struct model *model)
{
    sweep->baseline = (struct outcome){.gpus = sweep->nodes, .dedicated = true};
    struct batch batch = {.trace = trace, .model = model, .outcomes = {&sweep->baseline}, .count = 1};
    for (size_t i = 0; i < sweep->asked_count; i++)
        add_size(sweep, &batch, sweep->asked[i]);
    if (!sweep->asked_count)
        add_first_sizes(sweep, &batch);
    while (batch.count && !batch.failed) {
        run_batch(sweep, &batch);
        if (!sweep->asked_count)
            add_probes(sweep, &batch);
    }
    if (batch.failed)
        log_error("there is no memory left for the replay. Give fewer jobs, or smaller --sizes.");
    return batch.failed ? -ENOMEM : 0;
}

const struct outcome *sweep_choice(const struct sweep *sweep)
{
    /* The margin allows for the slowdowns' single precision. */
    for (size_t i = 0; i < sweep->count; i++)
        if (sweep->pools[i].slowdown.p95 <= sweep->bound * (1 + 1e-6))
            return &sweep->pools[i];
    return NULL;
}
