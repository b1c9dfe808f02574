/* What a plan takes the pool to be, and what it assumes of a job whose record does not say. */
#pragma once

#include "pool/policy.h"

#include <stdint.h>

/* The most jobs on one device. A job is taken to reserve enough memory that no more fit. */
enum { MODEL_MOST_SHARERS = 32 };

struct model {
    enum policy policy;
    unsigned server_gpus;
    uint64_t gpu_memory;
    double overhead;  /* the part of its time that a job takes longer through Yonder */
    double switching; /* the part of a device's time that is lost while several jobs want it */

    /* The power of a device that no process has open, of one that is open, and of one that runs a kernel. */
    double idle_watts, awake_watts, busy_watts;
    double warm_seconds; /* for which a server's devices stay open after its last lease */

    uint64_t swap_size;   /* of each server; 0 for no swapping */
    uint64_t swap_rate;   /* in bytes a second, each way */
    double pause_seconds; /* for which a job leaves its device alone at a time */

    /* For jobs whose records lack these. */
    double job_busy;
    uint64_t job_memory;
};
