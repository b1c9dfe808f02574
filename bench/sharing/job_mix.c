/* Simulates a stream of small and large jobs, placed by the real policies. Every input below is assumed, none measured.
 * Usage: job_mix [GPU_LOAD_PERCENT...] */
#include "measure.h"
#include "pool/policy.h"

#include <math.h>
#include <string.h>

enum { GPUS = 2, CPUS = 32, DEVICES = GPUS + CPUS, PROGRAMS = 20, JOBS = 5000, REMEMBERED = 5 };

static const struct kind {
    const char *name;
    double start_seconds, bytes_per_second, slowdown, idle_watts, busy_watts;
} kinds[2] = {{"GPU", 0.3, 1e9, 1, 120, 450}, {"CPU device", 0.05, 10e9, 40, 40, 200}};

/* Half the programs are of each size. Their kernels' seconds on a GPU, and their bytes, span a factor of 10. */
static const struct size {
    double part, least_seconds, least_bytes;
} sizes[2] = {{0.9, 0.001, 10e6}, {0.1, 1, 100e6}};

static const double noise = 0.2; /* by which a run may differ from its program, either way */

struct job {
    unsigned program, device;
    double arrival, factor;
    double preparing, computing; /* the seconds that are left of each */
};

struct simulation {
    struct job jobs[JOBS], *running[JOBS];
    size_t running_count;
    unsigned leases[DEVICES], computers[DEVICES];
    struct history past[PROGRAMS][2][REMEMBERED];
    unsigned runs[PROGRAMS][2];
    double now, joules, seconds[2];
    unsigned finished[2], on_cpu;
};

static bool is_large(unsigned program)
{
    return program >= PROGRAMS / 2;
}

static bool is_cpu(unsigned device)
{
    return device >= GPUS;
}

static double scale(unsigned program)
{
    return pow(10, program % (PROGRAMS / 2) / (PROGRAMS / 2.0 - 1));
}

/* What the ledger would hold of the run. */
static struct history run_alone(unsigned program, bool cpu, double factor)
{
    const struct size *size = &sizes[is_large(program)];
    const struct kind *kind = &kinds[cpu];
    double computing = size->least_seconds * scale(program) * factor * kind->slowdown;
    double moving = size->least_bytes * scale(program) * factor / kind->bytes_per_second;
    return (struct history){.runs = 1,
                            .seconds = kind->start_seconds + moving + computing,
                            .gpu_seconds = computing,
                            .metered_runs = 1,
                            .joules = computing * (kind->busy_watts - kind->idle_watts)};
}

static void remember(struct simulation *simulation, unsigned program, bool cpu, double factor)
{
    simulation->past[program][cpu][simulation->runs[program][cpu]++ % REMEMBERED] = run_alone(program, cpu, factor);
}

static void place(struct simulation *simulation, const struct goal *goal, struct job *job)
{
    struct offer offers[DEVICES] = {0}, *ranked[DEVICES];
    size_t count = 0;
    for (unsigned device = goal->trusts_cpu ? GPUS : 0; device < DEVICES; device++) {
        unsigned leases = simulation->leases[device];
        struct offer *offer = ranked[count++] = &offers[device];
        *offer = (struct offer){.cpu = is_cpu(device),
                                .available = 1,
                                .contention = {leases, leases, leases > 0},
                                .idle_watts = kinds[is_cpu(device)].idle_watts};
        /* The policies pool the history of a kind, so its first device can hold all. */
        for (unsigned i = 0; i < REMEMBERED && (device == 0 || device == GPUS); i++)
            history_merge(&offer->history, &simulation->past[job->program][offer->cpu][i]);
    }
    policy_rank(goal, ranked, count);
    job->device = (unsigned)(ranked[0] - offers);
    struct history alone = run_alone(job->program, is_cpu(job->device), job->factor);
    job->preparing = alone.seconds - alone.gpu_seconds;
    job->computing = alone.gpu_seconds;
    simulation->leases[job->device]++;
    simulation->on_cpu += is_cpu(job->device);
    simulation->running[simulation->running_count++] = job;
}

/* Goes on to the next change, or by `most` seconds. A device divides its time equally, and draws power while it has a
 * lease. */
static void advance(struct simulation *simulation, double most)
{
    const double instant = 1e-9;
    unsigned *computers = memset(simulation->computers, 0, sizeof simulation->computers);
    struct job **running = simulation->running;
    for (size_t i = 0; i < simulation->running_count; i++)
        computers[running[i]->device] += running[i]->preparing < instant;
    double step = most;
    for (size_t i = 0; i < simulation->running_count; i++) {
        const struct job *job = running[i];
        step = fmin(step, job->preparing < instant ? job->computing * computers[job->device] : job->preparing);
    }
    simulation->now += step;
    for (unsigned device = 0; device < DEVICES; device++)
        if (simulation->leases[device])
            simulation->joules +=
                step * (computers[device] ? kinds[is_cpu(device)].busy_watts : kinds[is_cpu(device)].idle_watts);
    for (size_t i = simulation->running_count; i-- > 0;) {
        struct job *job = running[i];
        if (job->preparing >= instant) {
            job->preparing -= step;
        } else if ((job->computing -= step / computers[job->device]) < instant) {
            simulation->seconds[is_large(job->program)] += simulation->now - job->arrival;
            simulation->finished[is_large(job->program)]++;
            simulation->leases[job->device]--;
            remember(simulation, job->program, is_cpu(job->device), job->factor);
            running[i] = running[--simulation->running_count];
        }
    }
}

/* The same for every policy: at random times, so often that they would keep the GPUs busy for `load` of the time. */
static void draw_jobs(struct job *jobs, double load)
{
    unsigned short seed[3] = {1, 2, 3};
    double work = 0, clock = 0;
    for (struct job *job = jobs; job < jobs + JOBS; job++) {
        job->program = (unsigned)(nrand48(seed) % (PROGRAMS / 2)) + (erand48(seed) < sizes[1].part ? PROGRAMS / 2 : 0);
        job->factor = 1 + noise * (2 * erand48(seed) - 1);
        job->arrival = clock -= log(1 - erand48(seed));
        work += run_alone(job->program, false, job->factor).gpu_seconds;
    }
    for (struct job *job = jobs; job < jobs + JOBS; job++)
        job->arrival *= work / (load * GPUS) / clock;
}

static void simulate(const char *name, struct goal goal, double load)
{
    static struct simulation simulation;
    memset(&simulation, 0, sizeof simulation);
    draw_jobs(simulation.jobs, load);
    /* Each program has run once on each kind of device before. */
    for (unsigned i = 0; i < 2 * PROGRAMS; i++)
        remember(&simulation, i / 2, i % 2, 1);
    for (struct job *job = simulation.jobs; job < simulation.jobs + JOBS; job++) {
        while (simulation.now < job->arrival)
            advance(&simulation, job->arrival - simulation.now);
        place(&simulation, &goal, job);
    }
    while (simulation.running_count > 0)
        advance(&simulation, INFINITY);
    const double *seconds = simulation.seconds;
    REQUIRE(simulation.finished[0] + simulation.finished[1] == JOBS);
    printf("%3.0f%%  %-11s %9.3f %9.2f %9.3f %9.1f %8.0f%%\n", 100 * load, name, seconds[0] / simulation.finished[0],
           seconds[1] / simulation.finished[1], (seconds[0] + seconds[1]) / JOBS, simulation.joules / JOBS,
           100.0 * simulation.on_cpu / JOBS);
}

int main(int argc, char **argv)
{
    printf("A simulation from assumed inputs: %d jobs on %d GPUs and %d CPU devices. Means for a job.\n", JOBS, GPUS,
           CPUS);
    printf("%4s  %-11s %9s %9s %9s %9s %9s\n", "load", "placement", "small, s", "large, s", "all, s", "all, J",
           "on CPUs");
    for (char **load = argc > 1 ? argv + 1 : (char *[]){"10", "60", NULL}; *load; load++) {
        double part = strtod(*load, NULL) / 100;
        REQUIRE(part > 0 && part < 1);
        simulate("always-GPU", (struct goal){POLICY_SPREAD, 1, false}, part);
        simulate("always-CPU", (struct goal){POLICY_SPREAD, 1, true}, part);
        simulate("time", (struct goal){POLICY_TIME, 1, false}, part);
        simulate("energy", (struct goal){POLICY_ENERGY, 1, false}, part);
    }
    return 0;
}
