/* Placement: pure functions from servers' offers to a choice. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* In the order of the --policy option. */
enum policy { POLICY_SPREAD, POLICY_PACK, POLICY_LOCAL_FIRST, POLICY_TIME, POLICY_ENERGY };

/* How busy a device is. */
struct contention {
    unsigned leases;
    double load;        /* how many leases want it at a time, on average */
    double utilisation; /* from 0 to 1 */
};

/* The cost of adding a lease to a device, of which the lowest is chosen. A server chooses among its own devices by
 * these too. */
double policy_spread_cost(struct contention contention);
double policy_pack_cost(struct contention contention);

/* The means over a job's recent successful runs on one kind of device. */
struct history {
    unsigned runs;
    double seconds;     /* from lease to exit, so with start-up and transfers, less the waits for other leases */
    double gpu_seconds; /* on each device */
    double round_trips, latency;
    unsigned metered_runs;
    double joules; /* above idle */
    bool failed;   /* the latest run did */
};

void history_merge(struct history *sum, const struct history *more);

/* What one server could give a request. */
struct offer {
    char device[96]; /* its name: devices of one name are of one kind */
    bool cpu, local, draining;
    bool swaps;                   /* it has room only by swapping other leases */
    unsigned available, possible; /* devices: now, and on an empty server */
    struct contention contention; /* of the last device that it would give */
    double latency, idle_watts;
    struct history history;

    /* Set by policy_rank. */
    bool eligible;
    double seconds, joules; /* predicted, or negative */
    double cost;
    size_t order;
};

/* What a placement is to achieve. */
struct goal {
    enum policy policy;
    unsigned gpus;   /* 0 for all of one server's */
    bool trusts_cpu; /* the user has chosen the CPU device */
};

/* Whether the policy goes by the job's history. */
bool policy_predicts(const struct goal *goal);

/* Sorts the offers, best first, with the ineligible last. Equals keep their order. */
void policy_rank(const struct goal *goal, struct offer **offers, size_t count);

/* Says how many devices to take from each ranked offer: all from one server if any has enough, and never of both
 * kinds. With `ever`, goes by what they could give when empty. Returns false if there are too few. */
bool policy_plan(const struct goal *goal, struct offer *const *offers, size_t count, bool ever, unsigned *takes);

/* Whether these ranked offers are enough to choose from. If not, the search asks more servers. */
bool policy_is_satisfied(const struct goal *goal, struct offer *const *offers, size_t count);

/* How many more servers to ask, when `asked` have not been enough. */
size_t policy_sample_size(size_t asked);

/* Why the best offer was chosen. */
const char *policy_reason(const struct goal *goal, const struct offer *best);
