/* The jobs to replay, with a tally of what their records said. */
#pragma once

#include "base/buffer.h"
#include "plan/model/model.h"

/* The limits on GPUs in a pool, on GPUs in one job, and on the rows that are jobs, with or without a GPU. */
enum { TRACE_MOST_GPUS = 1 << 20, TRACE_WIDEST_JOB = 1 << 16, TRACE_MOST_JOBS = 50 * 1000 * 1000 };

struct job {
    double start;
    double seconds;  /* that it runs with its devices to itself */
    double busy;     /* the part of that time in which each of them works; negative if unknown */
    double joules;   /* that they all draw above their awake power; negative if unknown */
    uint64_t memory; /* on each device; 0 if unknown */
    uint64_t id;     /* a hash of its ID in the record, or 0. Records with one ID and one start are of one job. */
    unsigned gpus;   /* whole ones */
    uint8_t share;
    bool exclusive;
    bool remote : 1;      /* it ran through Yonder, so `seconds` already has the overhead */
    bool sampled : 1;     /* `busy` comes from single readings, and is no mean */
    bool part_of_gpu : 1; /* it had a MIG instance, a shard or a part under MPS */
};

/* Why a job is not replayed. */
enum omission { OMITTED_NO_GPU, OMITTED_NO_TIME, OMITTED_PART_OF_GPU, OMISSIONS };

struct trace {
    uint64_t gpu_memory; /* set by the caller: no job may need more */

    struct buffer jobs;
    struct buffer omitted_keys[OMISSIONS]; /* a uint64_t for each omitted job with an ID, so that it counts once */
    size_t records;
    unsigned files;           /* the readers count them */
    bool has_slurm_resources; /* a row had sacct's AllocTRES */
    double idle_watts;        /* the mean over the ledgers that have measured it */
    unsigned idle_ledgers;
    char ignored_columns[200];

    /* Final after trace_complete. These count jobs. */
    size_t omitted[OMISSIONS], repeated;
    size_t measured_busy, sampled_busy, measured_joules, measured_memory, remote;

    /* Set by trace_complete. */
    unsigned widest, peak; /* the most GPUs that one job holds, and that all hold at once */
    double seconds, gpu_seconds, joules;
};

/* For the readers. Returns null, or what is wrong with the job. */
const char *trace_add(struct trace *trace, const struct job *job);

/* Drops repeated records, fills in what is unknown from the model, and orders the jobs by their start, which then
 * counts from the first job's. Logs a failure. */
int trace_complete(struct trace *trace, const struct model *model);

void trace_fini(struct trace *trace);

static inline size_t trace_count(const struct trace *trace)
{
    return trace->jobs.size / sizeof(struct job);
}

static inline struct job *trace_jobs(const struct trace *trace)
{
    return (struct job *)trace->jobs.bytes;
}
