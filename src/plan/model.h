/* What a plan takes the pool to be, and what it assumes of a job whose record does not say. */
#pragma once

#include "pool/policy.h"

#include <stdint.h>

/* A job is taken to reserve at least this part of a device's memory. */
enum { MODEL_MOST_SHARERS = 32 };

struct model {
    enum policy policy;
    unsigned server_gpus;
    uint64_t gpu_memory;
    double overhead;  /* the part of its time that a job takes longer through Yonder */
    double switching; /* the part of a device's time that is lost while several jobs want it */

    /* A device that no process has open, one that is open, and one that runs a kernel. */
    double idle_watts, awake_watts, busy_watts;
    double warm_seconds; /* for which a server's devices stay open after its last lease */

    double job_busy;
    uint64_t job_memory;
};
