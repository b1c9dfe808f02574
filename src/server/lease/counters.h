/* Events that a server counts for its metrics, since it started. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum refusal_cause {
    REFUSAL_NO_ROOM,   /* other leases have what it needs, or wait for it */
    REFUSAL_CEILING,   /* of its tenant */
    REFUSAL_TOO_LARGE, /* for this server even when it is empty */
    REFUSAL_DRAINING,
    REFUSAL_KEY,
    REFUSAL_VERSION,
    REFUSAL_MAX_CLIENTS,
    REFUSAL_CAUSES
};

enum ending_cause {
    ENDING_KILL,
    ENDING_DRAIN,
    ENDING_REVOKED,
    ENDING_MAX_TIME,
    ENDING_IDLE_TIMEOUT,
    ENDING_WORKERS_KILLED,
    ENDING_RANK_MEMORY,
    ENDING_CAUSES
};

/* Bucket n counts the waits of up to 10 to the power of n seconds. */
enum { WAIT_BUCKETS = 6 };

struct counters {
    uint64_t refusals[REFUSAL_CAUSES], endings[ENDING_CAUSES];
    uint64_t reload_failures, swaps, checkpoints, moves, failed_moves;
    bool last_reload_failed;
    /* Of the requests that were granted from the queue. */
    uint64_t waits, wait_buckets[WAIT_BUCKETS];
    double wait_seconds;
};

static inline void counters_add_wait(struct counters *counters, double seconds)
{
    counters->waits++;
    counters->wait_seconds += seconds;
    for (int bucket = 0, bound = 1; bucket < WAIT_BUCKETS; bucket++, bound *= 10)
        counters->wait_buckets[bucket] += seconds <= bound;
}
