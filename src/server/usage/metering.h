/* The server's periodic work: it reads the leases' accounts, runs the scheduler, attributes energy to leases and hands
 * the figures to the recorder. */
#pragma once

#include "server/lease/table.h"
#include "server/usage/energy.h"
#include "server/usage/recorder.h"

struct event_base;

/* What a tenant has used since the server started. */
struct tenant_total {
    SLIST_ENTRY(tenant_total) entry;
    char tenant[64];
    struct usage usage;
};

struct device_usage {
    struct energy energy;
    uint64_t millijoules; /* the sensor's last reading, or 0 */
    int64_t read_at;
    double recorded_idle_joules;
    double gpu_seconds;
};

struct metering {
    struct lease_table *table;
    struct recorder *recorder;
    struct device_usage devices[ACCOUNT_MAX_DEVICES];
    SLIST_HEAD(, tenant_total) tenant_totals; /* of the leases that are no longer in the table */

    struct event *timer, *sensor;
    int sensor_fd;
    pid_t sensor_pid;
    bool sensor_is_asked;
    struct rapl rapl;
    int64_t stepped_at, reviewed_at, attributed_at, recorded_at;
    struct contender **contenders;
    size_t contender_capacity;
};

/* Logs a failure and returns null. */
struct metering *metering_create(struct event_base *events, struct lease_table *table);

/* Records and frees the table's leases, which must all have ended. */
void metering_destroy(struct metering *metering);

/* Brings the leases' figures up to the present. */
void metering_step(struct metering *metering);

/* The same, and hands the figures to the recorder. */
void metering_record(struct metering *metering);

/* For an adopted lease: reads from the ledger what it used before the restart. It waits for the disk. */
void metering_recall(struct metering *metering, struct lease *lease);

/* Hands the recorder the runs of a job that have only just ended. Returns the number of the first whose energy is not
 * known yet, or INT64_MAX. */
int64_t metering_record_job(struct metering *metering, const char *job);

/* What the device is taken to draw when idle. */
double metering_idle_watts(const struct metering *metering, unsigned device);
