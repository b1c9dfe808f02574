/* What the rules of swapping need to know of a job on one device. */
#pragma once

#include "plan/model/trace.h"

/* What a server sets aside for each process while a GPU is overcommitted. A job is taken to have one on each GPU. */
enum { SHARER_CONTEXT_BYTES = 1 << 30 };

struct sharer {
    uint64_t memory;
    double busy;
    bool is_firm; /* it is never swapped, and never admitted by swapping */
};

static inline struct sharer sharer_of(const struct job *job)
{
    return (struct sharer){job->memory, job->busy, job->exclusive || job->share || job->gpus != 1};
}
