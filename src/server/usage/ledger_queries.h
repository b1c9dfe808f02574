/* What is asked of a ledger: a job's past runs for placement, every lease for the planner, and usage reports. */
#pragma once

#include "pool/policy.h"
#include "server/usage/ledger.h"

#include <stdint.h>

/* The tenant's last few runs of a job on devices of that name. From lease `first_unattributed` on, their energy is left
 * out. */
struct history ledger_history(struct ledger *ledger, const char *tenant, const char *job, const char *device_name,
                              int64_t first_unattributed);

/* A lease as a whole. Its GPU time and joules are sums over its devices. */
struct ledger_run {
    int64_t id;
    double started, gpu_seconds;
    double seconds; /* less its waits for other leases */
    double joules;  /* above idle; negative unless a counter measured them */
    unsigned gpus, share, processes;
    uint64_t memory;
    bool exclusive;
};

/* Hands each lease to `take`, until that returns false. Logs a failure to read. */
bool ledger_each_run(struct ledger *ledger, bool (*take)(void *context, const struct ledger_run *run), void *context);

/* What an idle device has drawn, over the whole hours that a counter measured; negative if there are none. */
double ledger_idle_watts(struct ledger *ledger);

/* A lease's usage summed over its hours, and its "delayed" seconds, as fields named for the columns. */
json_t *ledger_lease_totals(struct ledger *ledger, int64_t id);

/* In the order of the --by and --group options. */
enum period { PERIOD_HOUR, PERIOD_DAY, PERIOD_MONTH, PERIOD_TOTAL };
enum grouping { GROUP_TENANT, GROUP_USER, GROUP_JOB, GROUP_MODEL };

/* The name of a grouping's field in a report's rows. */
const char *grouping_name(enum grouping group);

struct ledger_query {
    enum period by;
    enum grouping group;  /* what divides a tenant's usage further */
    int64_t since, until; /* seconds since 1970; the second is excluded */
    const char *tenant;   /* null for all, and for the idle devices */
};

/* Hands `take` a row for each period, tenant and group, in order, until it returns false. It takes over the row.
 * Returns whether all were taken, and logs a failure to read. */
bool ledger_report(struct ledger *ledger, const struct ledger_query *query, bool (*take)(void *context, json_t *row),
                   void *context);
