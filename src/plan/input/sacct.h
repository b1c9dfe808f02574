/* The values that Slurm's sacct writes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What a list such as cpu=4,gres/gpu:a100=2,gres/gpu=2 says of GPUs. */
struct sacct_resources {
    double gpus;        /* whole ones */
    bool part_of_gpu;   /* a MIG instance, a shard or a part under MPS */
    double utilisation; /* in percent, summed over a step's tasks and their GPUs; negative if it is not listed */
    double memory;      /* in bytes, summed likewise */
};

/* Reads AllocTRES or TRESUsageInTot. `text` may be null. Returns null, or what is wrong with the list. */
const char *sacct_read_resources(const char *text, struct sacct_resources *out);

/* Whether it has the form of a JobID: 7, 7_1, 7_[2-9%4] or 7+0, with a step such as .0 or .batch or without. */
bool sacct_is_job_id(const char *text);

/* Whether it is the name of a step that Slurm adds to a job, such as "batch". */
bool sacct_is_special_step(const char *name);

/* Whether it is sacct's word for a time that it cannot give, as when a node's clock put the end before the start. */
bool sacct_is_invalid_time(const char *text);
