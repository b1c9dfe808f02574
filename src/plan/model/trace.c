#include "plan/model/trace.h"

#include "base/log.h"
#include "base/map.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static const double shortest_job = 1e-3, longest_job = 1e9, latest_start = 1e11;

/* A start from 2001 on is a date, and one before 1974 is a count of seconds from some first job. */
static const double earliest_date = 1e9, latest_offset = 1e8;

static void omit(struct trace *trace, const struct job *job)
{
    enum omission reason = job->seconds < shortest_job ? OMITTED_NO_TIME
                           : job->part_of_gpu          ? OMITTED_PART_OF_GPU
                                                       : OMITTED_NO_GPU;
    uint64_t key = hash_bytes(job->id, &job->start, sizeof job->start);
    if (job->id)
        buffer_append(&trace->omitted_keys[reason], &key, sizeof key);
    else
        trace->omitted[reason]++;
}

const char *trace_add(struct trace *trace, const struct job *record)
{
    struct job job = *record;
    if (++trace->records > TRACE_MOST_JOBS)
        return "there are more than 50 million jobs. Give a shorter period";
    /* A file that counts time from its own first job may well number its own jobs too. */
    if (job.id && job.start >= 0 && job.start < earliest_date)
        job.id = hash_bytes(job.id, &trace->files, sizeof trace->files);
    if (!job.gpus || job.seconds < shortest_job)
        omit(trace, &job);
    else if (!(job.seconds <= longest_job && fabs(job.start) <= latest_start))
        return "its times are too large. Give them in seconds";
    else if (job.gpus > TRACE_WIDEST_JOB)
        return "it has more than 65536 GPUs, the most that one job may have. Mend it or leave it out";
    else if (job.share > 100)
        return "its share is above 100. Mend it or leave it out";
    else if (job.memory > trace->gpu_memory)
        return "it needs more memory than a GPU has. Give a larger --gpu-memory";
    else
        buffer_append(&trace->jobs, &job, sizeof job);
    bool failed = trace->jobs.failed;
    for (int reason = 0; reason < OMISSIONS; reason++)
        failed |= trace->omitted_keys[reason].failed;
    return failed ? "there is no memory left for it. Give fewer jobs" : NULL;
}

#define COMPARE(field)                                                                                                 \
    if (a->field != b->field)                                                                                          \
    return a->field < b->field ? -1 : 1

/* Puts the records of one job together, with the one that knows most first: a job that still ran when one dump was
 * taken is longer in the next, and has its usage only there. */
static int by_identity(const void *left, const void *right)
{
    const struct job *a = left, *b = right;
    COMPARE(start);
    COMPARE(id);
    COMPARE(gpus);
    a = right;
    b = left;
    COMPARE(seconds);
    COMPARE(busy);
    COMPARE(memory);
    COMPARE(joules);
    return 0;
}

static int by_key(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

/* sacct lists every job that ran in a period, so one that spans two periods is in both dumps. A ledger and its backup
 * overlap in the same way. */
static void drop_repeats(struct trace *trace)
{
    struct job *jobs = trace_jobs(trace);
    size_t count = trace_count(trace), kept = 0;
    if (count)
        qsort(jobs, count, sizeof *jobs, by_identity);
    for (const struct job *job = jobs; count && job < jobs + count; job++) {
        const struct job *last = kept ? &jobs[kept - 1] : NULL;
        if (!last || !job->id || job->id != last->id || job->start != last->start || job->gpus != last->gpus)
            jobs[kept++] = *job;
    }
    trace->repeated = count - kept;
    trace->jobs.size = kept * sizeof *jobs;
}

static void count_omitted(struct trace *trace, enum omission reason)
{
    struct buffer *buffer = &trace->omitted_keys[reason];
    uint64_t *keys = (uint64_t *)buffer->bytes;
    size_t count = buffer->size / sizeof *keys;
    if (count)
        qsort(keys, count, sizeof *keys, by_key);
    for (size_t i = 0; i < count; i++)
        ++*(i > 0 && keys[i] == keys[i - 1] ? &trace->repeated : &trace->omitted[reason]);
    buffer_reset(buffer, 0);
}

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

static int find_peak(struct trace *trace)
{
    const struct job *jobs = trace_jobs(trace);
    size_t count = trace_count(trace);
    struct ending *endings = calloc(count, sizeof *endings);
    if (!endings) {
        log_error("there is no memory left for %zu jobs. Give fewer.", count);
        return -ENOMEM;
    }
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
    trace->peak = (unsigned)peak;
    trace->seconds = endings[count - 1].time;
    free(endings);
    if (peak <= TRACE_MOST_GPUS)
        return 0;
    log_error("the jobs hold %" PRIu64 " GPUs at once, and a plan can have at most %d. Check their starts and GPUs.",
              peak, TRACE_MOST_GPUS);
    return -E2BIG;
}

static void explain_emptiness(const struct trace *trace)
{
    const size_t *omitted = trace->omitted;
    if (!trace->records)
        log_error(
            "there is no job to replay: the files list none. For sacct, give --allusers and an earlier --starttime.");
    else if (omitted[OMITTED_PART_OF_GPU])
        log_error("there is no job to replay: %zu had only a part of a GPU (a MIG instance, a shard or MPS), and such "
                  "GPUs are shared already. Give the record of jobs that had whole GPUs.",
                  omitted[OMITTED_PART_OF_GPU]);
    else if (omitted[OMITTED_NO_GPU] && trace->has_slurm_resources)
        log_error("there is no job to replay: no job that ran has gres/gpu in its AllocTRES. Slurm records GPUs only "
                  "if AccountingStorageTRES in slurm.conf has gres/gpu. Check that with `scontrol show config`.");
    else
        log_error("there is no job to replay: %zu had no GPU and %zu never ran. Give the record of a busier period.",
                  omitted[OMITTED_NO_GPU], omitted[OMITTED_NO_TIME]);
}

int trace_complete(struct trace *trace, const struct model *model)
{
    drop_repeats(trace);
    for (int reason = 0; reason < OMISSIONS; reason++)
        count_omitted(trace, reason);
    struct job *jobs = trace_jobs(trace);
    size_t count = trace_count(trace);
    if (!count) {
        explain_emptiness(trace);
        return -ENOENT;
    }
    qsort(jobs, count, sizeof *jobs, by_start);
    double first = jobs[0].start, last = jobs[count - 1].start;
    if (first < latest_offset && last >= earliest_date) {
        log_error("some starts are dates, and others such as %g are seconds from a first job. Write them all one way.",
                  first);
        return -EINVAL;
    }
    for (struct job *job = jobs; job < jobs + count; job++) {
        trace->measured_busy += job->busy >= 0 && !job->sampled;
        trace->sampled_busy += job->busy >= 0 && job->sampled;
        trace->measured_joules += job->joules >= 0;
        trace->measured_memory += job->memory > 0;
        trace->remote += job->remote;
        job->start -= first;
        job->busy = job->busy < 0 ? model->job_busy : job->busy;
        job->memory = job->memory ? job->memory : model->job_memory;
        /* With at least this much reserved, no more than MODEL_MOST_SHARERS jobs fit a device. */
        if (job->memory <= model->gpu_memory / (MODEL_MOST_SHARERS + 1) + 1)
            job->memory = model->gpu_memory / (MODEL_MOST_SHARERS + 1) + 1;
        double gpu_seconds = job->busy * job->seconds * job->gpus;
        trace->gpu_seconds += gpu_seconds;
        trace->joules += job->joules < 0 ? gpu_seconds * (model->busy_watts - model->awake_watts) : job->joules;
        trace->widest = job->gpus > trace->widest ? job->gpus : trace->widest;
    }
    return find_peak(trace);
}

void trace_fini(struct trace *trace)
{
    buffer_reset(&trace->jobs, 0);
    for (int reason = 0; reason < OMISSIONS; reason++)
        buffer_reset(&trace->omitted_keys[reason], 0);
}
