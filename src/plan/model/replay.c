#include "plan/model/replay.h"

#include "plan/model/contention.h"
#include "plan/model/site.h"
#include "plan/model/turns.h"

#include <math.h>
#include <stdlib.h>

struct claim_on_device {
    struct running *running;
    struct site_device *device;
    double speed; /* that this device allows the job, as a part of its speed alone */
};

struct running {
    struct job job;          /* with the overhead of remoting, or with its GPUs to itself in the baseline */
    size_t index, place;     /* in the trace, and in the heap */
    double speed;            /* the least of its claims', since its devices work in step */
    unsigned slowest_claims; /* how many have that speed */
    struct claim_on_device claims[];
};

struct ending {
    double time;
    struct running *running;
};

struct replay {
    const struct trace *trace;
    struct model model;
    bool dedicated;
    struct site site;
    struct site_device **chosen;
    struct ending *heap; /* the earliest first */
    size_t running;
    double now, awake_seconds;
    float *waits, *slowdowns;
    size_t admitted_by_swap;
    double swaps;
};

/* ---- The heap of endings */

static void heap_put(struct replay *r, size_t place, struct ending ending)
{
    r->heap[place] = ending;
    ending.running->place = place;
}

/* Puts the ending into the heap, moving up or down from `place`, whose entry it replaces. */
static void heap_sift(struct replay *r, size_t place, struct ending ending)
{
    for (; place > 0 && ending.time < r->heap[(place - 1) / 2].time; place = (place - 1) / 2)
        heap_put(r, place, r->heap[(place - 1) / 2]);
    for (size_t child; (child = 2 * place + 1) < r->running; place = child) {
        child += child + 1 < r->running && r->heap[child + 1].time < r->heap[child].time;
        if (ending.time <= r->heap[child].time)
            break;
        heap_put(r, place, r->heap[child]);
    }
    heap_put(r, place, ending);
}

/* ---- Events */

/* Moves the job's end if its slowest device has changed. Its other claims are looked at only when the last of the
 * slowest gets faster, or else starting a job would take the square of its GPUs. */
static void set_speed(struct replay *r, struct claim_on_device *claim, double allowed)
{
    struct running *running = claim->running;
    double speed = running->speed;
    running->slowest_claims += (allowed == speed) - (claim->speed == speed);
    claim->speed = allowed;
    if (allowed < speed) {
        speed = allowed;
        running->slowest_claims = 1;
    } else if (!running->slowest_claims) {
        speed = allowed;
        for (const struct claim_on_device *each = running->claims; each < running->claims + running->job.gpus; each++) {
            running->slowest_claims = each->speed < speed ? 1 : running->slowest_claims + (each->speed == speed);
            speed = fmin(speed, each->speed);
        }
    }
    if (speed == running->speed)
        return;
    double left = (r->heap[running->place].time - r->now) * running->speed;
    running->speed = speed;
    heap_sift(r, running->place, (struct ending){r->now + left / speed, running});
}

/* Changes the speeds if the device's memory does not hold its jobs. */
static void take_turns(struct replay *r, struct site_device *device, double *speeds)
{
    struct sharer sharers[MODEL_MOST_SHARERS];
    unsigned count = device->all.leases;
    for (unsigned i = 0; i < count; i++)
        sharers[i] = sharer_of(&device->claims[i]->running->job);
    device->commitment = overcommit_sum(sharers, count);
    r->swaps += device->swaps_a_second * (r->now - device->divided_at);
    device->divided_at = r->now;
    bool is_overcommitted = device->all.reserved > r->model.gpu_memory;
    device->swaps_a_second = is_overcommitted ? turns_solve(&r->model, sharers, count, speeds) : 0;
}

/* Divides the device's time anew, after a job has come or gone. */
static void divide_time(struct replay *r, struct site_device *device)
{
    struct occupancy *all = &device->all;
    double busy[MODEL_MOST_SHARERS], speeds[MODEL_MOST_SHARERS];
    for (unsigned i = 0; i < all->leases; i++)
        busy[i] = device->claims[i]->running->job.busy;
    contention_solve(busy, all->leases, r->model.switching, speeds);
    if (r->model.swap_size)
        take_turns(r, device, speeds);
    all->load = all->utilisation = 0;
    for (unsigned i = 0; i < all->leases; i++) {
        all->load += 1 - speeds[i] * (1 - busy[i]);
        all->utilisation += speeds[i] * busy[i];
        set_speed(r, device->claims[i], fmin(speeds[i], 1));
    }
    site_review(&r->site, device);
}

/* A server sleeps from `warm_seconds` after its last lease until its next. sum_up counts every device as awake for the
 * whole replay, so each sleep is taken off when it ends, which is now. */
static void count_sleep(struct replay *r, const struct site_server *server)
{
    r->awake_seconds -= server->device_count * fmax(r->now - server->vacant_since - r->model.warm_seconds, 0);
}

static void occupy(struct replay *r, struct claim_on_device *claim)
{
    const struct job *job = &claim->running->job;
    struct occupancy *all = &claim->device->all;
    claim->device->claims[all->leases++] = claim;
    all->reserved += job->memory;
    all->share += job->share;
    all->exclusive = job->exclusive;
    struct site_server *server = site_server_of(&r->site, claim->device);
    if (server->leases++ == 0)
        count_sleep(r, server);
}

static void vacate(struct replay *r, const struct claim_on_device *claim)
{
    const struct job *job = &claim->running->job;
    struct site_device *device = claim->device;
    unsigned at = 0;
    while (device->claims[at] != claim)
        at++;
    device->claims[at] = device->claims[--device->all.leases];
    device->all.reserved -= job->memory;
    device->all.share -= job->share;
    device->all.exclusive = false;
    struct site_server *server = site_server_of(&r->site, device);
    server->leases--;
    server->vacant_since = r->now;
}

static struct job as_run_here(const struct replay *r, size_t index)
{
    struct job job = trace_jobs(r->trace)[index];
    if (r->dedicated) {
        job.exclusive = true;
        job.memory = job.share = 0;
    } else if (!job.remote) {
        job.seconds *= 1 + r->model.overhead;
        job.busy /= 1 + r->model.overhead;
    }
    return job;
}

static bool start(struct replay *r, const struct job *job, size_t index)
{
    struct running *running = malloc(sizeof *running + job->gpus * sizeof *running->claims);
    if (!running)
        return false;
    *running = (struct running){.job = *job, .index = index, .speed = 1, .slowest_claims = job->gpus};
    r->running++;
    heap_sift(r, r->running - 1, (struct ending){r->now + job->seconds, running});
    r->waits[index] = (float)(r->now - job->start);
    for (unsigned i = 0; i < job->gpus; i++) {
        running->claims[i] = (struct claim_on_device){running, r->chosen[i], 1};
        occupy(r, &running->claims[i]);
    }
    r->admitted_by_swap += r->chosen[0]->all.reserved > r->model.gpu_memory;
    for (unsigned i = 0; i < job->gpus; i++)
        divide_time(r, r->chosen[i]);
    return true;
}

static void end_earliest(struct replay *r)
{
    struct running *running = r->heap[0].running;
    const struct job *recorded = &trace_jobs(r->trace)[running->index];
    r->now = r->heap[0].time;
    r->slowdowns[running->index] = (float)((r->now - recorded->start) / recorded->seconds);
    if (--r->running > 0)
        heap_sift(r, 0, r->heap[r->running]);
    for (unsigned i = 0; i < running->job.gpus; i++) {
        vacate(r, &running->claims[i]);
        divide_time(r, running->claims[i].device);
    }
    free(running);
}

/* Jobs start in order: as on a server, none may take the room that an earlier one waits for. */
static bool play(struct replay *r)
{
    bool sound = true;
    for (size_t index = 0; index < trace_count(r->trace) && sound; index++) {
        struct job job = as_run_here(r, index);
        double ready = fmax(r->now, job.start);
        while (r->running && r->heap[0].time <= ready)
            end_earliest(r);
        r->now = ready;
        while (!(sound = site_choose(&r->site, &job, r->chosen)) && r->running)
            end_earliest(r);
        sound = sound && start(r, &job, index);
    }
    while (r->running)
        end_earliest(r);
    return sound;
}

/* ---- Figures */

/* The value that would stand at `rank` if they were sorted, by Hoare's selection. */
static float select_value(float *values, ptrdiff_t count, ptrdiff_t rank)
{
    for (ptrdiff_t low = 0, high = count - 1; low < high;) {
        float pivot = values[low + (high - low) / 2];
        ptrdiff_t left = low, right = high;
        while (left <= right) {
            while (values[left] < pivot)
                left++;
            while (values[right] > pivot)
                right--;
            if (left <= right) {
                float swapped = values[left];
                values[left++] = values[right];
                values[right--] = swapped;
            }
        }
        low = rank > right ? left : low;
        high = rank < left ? right : high;
    }
    return values[rank];
}

static struct distribution distribution_of(float *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return (struct distribution){sum / (double)count, select_value(values, count, (count * 95 + 99) / 100 - 1)};
}

static void sum_up(struct replay *r, struct outcome *outcome)
{
    double gpu_seconds = outcome->gpus * r->now;
    r->awake_seconds += gpu_seconds;
    for (unsigned i = 0; i < r->site.server_count; i++)
        count_sleep(r, &r->site.servers[i]);
    outcome->makespan = r->now;
    outcome->admitted_by_swap = r->admitted_by_swap;
    outcome->swaps = r->swaps;
    outcome->utilisation = r->trace->gpu_seconds / gpu_seconds;
    outcome->joules = r->trace->joules + r->model.awake_watts * r->awake_seconds +
                      r->model.idle_watts * (gpu_seconds - r->awake_seconds);
    outcome->wait = distribution_of(r->waits, trace_count(r->trace));
    outcome->slowdown = distribution_of(r->slowdowns, trace_count(r->trace));
}

bool replay(const struct trace *trace, const struct model *model, struct outcome *outcome)
{
    size_t count = trace_count(trace);
    struct replay r = {
        .trace = trace,
        .model = *model,
        .dedicated = outcome->dedicated,
        .chosen = calloc(trace->widest, sizeof *r.chosen),
        .heap = calloc(count, sizeof *r.heap),
        .waits = calloc(count, sizeof *r.waits),
        .slowdowns = calloc(count, sizeof *r.slowdowns),
    };
    if (r.dedicated) {
        r.model.policy = POLICY_SPREAD;
        r.model.server_gpus = 1;
        r.model.warm_seconds = 0;
        r.model.swap_size = 0;
    }
    bool done = site_init(&r.site, &r.model, outcome->gpus) && r.chosen && r.heap && r.waits && r.slowdowns && play(&r);
    if (done)
        sum_up(&r, outcome);
    site_fini(&r.site);
    free(r.chosen);
    free(r.heap);
    free(r.waits);
    free(r.slowdowns);
    return done;
}
