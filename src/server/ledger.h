/* The ledger: a SQLite file with each lease and, by the hour, what it used. docs/pool.md has the schema. */
#pragma once

#include "pool/policy.h"
#include "server/energy.h"
#include "server/lease.h"

#include <jansson.h>

struct ledger;

/* For the one server that writes it; with no path it lives in memory. Logs a failure and returns null. */
struct ledger *ledger_open(const char *path);

/* For anyone, while a server runs or not. The same on failure. */
struct ledger *ledger_open_to_read(const char *path);

void ledger_close(struct ledger *ledger);

int64_t ledger_last_lease(struct ledger *ledger);

/* What lies between these two is written whole or, if ledger_commit fails, not at all. The first failure of a series
 * is logged. */
void ledger_begin(struct ledger *ledger);
bool ledger_commit(struct ledger *ledger);

/* Writes the lease as it stands, and adds its unrecorded usage to the present hour. */
void ledger_record(struct ledger *ledger, const struct lease *lease, const char *device_name,
                   enum energy_source source);

void ledger_record_idle(struct ledger *ledger, const char *device_uuid, double joules, enum energy_source source);

/* The tenant's last few runs of a job on devices of that name. From lease `first_unpriced` on, their energy is left
 * out. */
struct history ledger_history(struct ledger *ledger, const char *tenant, const char *job, const char *device_name,
                              int64_t first_unpriced);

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

/* In the order of the --by option. */
enum period { PERIOD_HOUR, PERIOD_DAY, PERIOD_MONTH, PERIOD_TOTAL };

struct ledger_query {
    enum period by;
    int64_t since, until; /* seconds since 1970; the second is excluded */
    const char *tenant;   /* null for all, and for the idle devices */
};

/* An array with an object for each period and tenant. Logs a failure and returns null. */
json_t *ledger_report(struct ledger *ledger, const struct ledger_query *query);
