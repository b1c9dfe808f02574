/* Plays the jobs through a pool of one size, from event to event. */
#pragma once

#include "plan/model/trace.h"

struct distribution {
    double mean, p95;
};

struct outcome {
    unsigned gpus;
    bool dedicated; /* the baseline: every node has a GPU, and jobs share none */

    double makespan, utilisation, joules;
    struct distribution wait;
    struct distribution slowdown; /* from a job's start in the record to its end here, over its time alone */
    size_t admitted_by_swap;      /* jobs */
    double swaps;                 /* times that a job is swapped out */
};

/* Reads the outcome's `gpus` and `dedicated`, and fills in the rest. There must be GPUs enough for the widest job.
 * Returns false if memory is short. */
bool replay(const struct trace *trace, const struct model *model, struct outcome *outcome);
