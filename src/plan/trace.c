#include "plan/trace.h"

#include "base/log.h"
#include "plan/sheet.h"
#include "server/usage/ledger_queries.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const double shortest_job = 1e-3, longest_job = 1e9, latest_start = 1e11;

const char *trace_add(struct trace *trace, const struct job *job)
{
    if (!job->gpus || job->seconds < shortest_job) {
        trace->without_time += job->seconds < shortest_job;
        trace->without_gpu += job->seconds >= shortest_job;
        return NULL;
    }
    if (!(job->seconds <= longest_job && fabs(job->start) <= latest_start))
        return "its times are too large. Give them in seconds";
    if (job->gpus > TRACE_MOST_GPUS || job->share > 100)
        return "it has too many GPUs, or too large a share. Mend it or leave it out";
    if (job->memory > trace->gpu_memory)
        return "it needs more memory than a GPU has. Give a larger --gpu-memory";
    buffer_append(&trace->jobs, job, sizeof *job);
    trace->measured_busy += job->busy >= 0 && !job->sampled;
    trace->sampled_busy += job->busy >= 0 && job->sampled;
    trace->measured_joules += job->joules >= 0;
    trace->measured_memory += job->memory > 0;
    trace->remote += job->remote;
    return trace->jobs.failed ? "there is no memory left for it. Give fewer jobs" : NULL;
}

struct ledger_reading {
    struct trace *trace;
    const char *path;
};

static bool take_run(void *context, const struct ledger_run *run)
{
    const struct ledger_reading *reading = context;
    const struct job job = {
        .start = run->started,
        .seconds = run->seconds,
        .busy = fmin(run->gpu_seconds / run->gpus / run->seconds, 1),
        .joules = run->joules,
        .memory = run->memory,
        .gpus = run->gpus,
        .share = run->share < UINT8_MAX ? run->share : UINT8_MAX,
        .exclusive = run->exclusive,
        .remote = true,
    };
    const char *problem = trace_add(reading->trace, &job);
    if (problem)
        log_error("%s, lease %" PRId64 ": %s.", reading->path, run->id, problem);
    return !problem;
}

static int read_ledger(struct trace *trace, const char *path)
{
    struct ledger *ledger = ledger_open_to_read(path);
    bool done = ledger && ledger_each_run(ledger, take_run, &(struct ledger_reading){trace, path});
    double watts = done ? ledger_idle_watts(ledger) : -1;
    if (watts >= 0)
        trace->idle_watts += (watts - trace->idle_watts) / ++trace->idle_ledgers;
    ledger_close(ledger);
    return done ? 0 : -EINVAL;
}

static bool read_more(FILE *file, struct buffer *bytes)
{
    enum { CHUNK = 1 << 16 };
    void *place = buffer_extend(bytes, CHUNK);
    size_t got = place ? fread(place, 1, CHUNK, file) : CHUNK;
    bytes->size -= CHUNK - got;
    return place && got == CHUNK;
}

int trace_read(struct trace *trace, const char *path)
{
    static const char database_mark[] = "SQLite format 3";
    struct buffer bytes = {0};
    FILE *file = fopen(path, "re");
    bool more = file && read_more(file, &bytes);
    bool is_ledger = bytes.size >= sizeof database_mark && !memcmp(bytes.bytes, database_mark, sizeof database_mark);
    while (more && !is_ledger)
        more = read_more(file, &bytes);
    int status = !file || ferror(file) || bytes.failed ? -EIO : 0;
    if (status < 0)
        log_error("cannot read \"%s\": %m. Name a ledger or a CSV file of jobs.", path);
    if (file)
        fclose(file);
    if (status == 0)
        status = is_ledger ? read_ledger(trace, path) : sheet_read(trace, path, &bytes);
    buffer_reset(&bytes, 0);
    return status;
}

#define COMPARE(field)                                                                                                 \
    if (a->field != b->field)                                                                                          \
    return a->field < b->field ? -1 : 1

/* A total order, so that the order of rows and files changes nothing. */
static int by_start(const void *left, const void *right)
{
    const struct job *a = left, *b = right;
    COMPARE(start);
    COMPARE(seconds);
    COMPARE(gpus);
    COMPARE(busy);
    COMPARE(memory);
    COMPARE(share);
    COMPARE(exclusive);
    return a->remote - b->remote;
}

struct ending {
    double time;
    unsigned gpus;
};

static int by_time(const void *left, const void *right)
{
    const struct ending *a = left, *b = right;
    COMPARE(time);
    return 0;
}

static bool find_peak(struct trace *trace)
{
    const struct job *jobs = trace_jobs(trace);
    size_t count = trace_count(trace);
    struct ending *endings = calloc(count, sizeof *endings);
    if (!endings)
        return false;
    for (size_t i = 0; i < count; i++)
        endings[i] = (struct ending){jobs[i].start + jobs[i].seconds, jobs[i].gpus};
    qsort(endings, count, sizeof *endings, by_time);
    uint64_t held = 0, peak = 0;
    for (size_t i = 0, ended = 0; i < count; i++) {
        for (; ended < i && endings[ended].time <= jobs[i].start; ended++)
            held -= endings[ended].gpus;
        held += jobs[i].gpus;
        peak = held > peak ? held : peak;
    }
    trace->peak = peak < TRACE_MOST_GPUS ? (unsigned)peak : TRACE_MOST_GPUS;
    trace->seconds = endings[count - 1].time;
    free(endings);
    return true;
}

int trace_complete(struct trace *trace, const struct model *model)
{
    struct job *jobs = trace_jobs(trace);
    size_t count = trace_count(trace);
    if (!count) {
        log_error("there is no job to replay: %zu had no GPU and %zu never ran. Give the record of a busier period.",
                  trace->without_gpu, trace->without_time);
        return -ENOENT;
    }
    qsort(jobs, count, sizeof *jobs, by_start);
    double first = jobs[0].start;
    for (struct job *job = jobs; job < jobs + count; job++) {
        job->start -= first;
        job->busy = job->busy < 0 ? model->job_busy : job->busy;
        job->memory = job->memory ? job->memory : model->job_memory;
        if (job->memory <= model->gpu_memory / (MODEL_MOST_SHARERS + 1) + 1)
            job->memory = model->gpu_memory / (MODEL_MOST_SHARERS + 1) + 1;
        double gpu_seconds = job->busy * job->seconds * job->gpus;
        trace->gpu_seconds += gpu_seconds;
        trace->joules += job->joules < 0 ? gpu_seconds * (model->busy_watts - model->awake_watts) : job->joules;
        trace->widest = job->gpus > trace->widest ? job->gpus : trace->widest;
    }
    if (find_peak(trace))
        return 0;
    log_error("there is no memory left for %zu jobs. Give fewer.", count);
    return -ENOMEM;
}

void trace_fini(struct trace *trace)
{
    buffer_reset(&trace->jobs, 0);
}
