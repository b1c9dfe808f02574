/* The server's clock: reads the leases' accounts, runs the scheduler, divides the energy and writes the ledger. */
#pragma once

#include "server/lease/table.h"
#include "server/usage/energy.h"
#include "server/usage/recorder.h"

struct event_base;

/* What a tenant has used since the server started. */
struct tally {
    SLIST_ENTRY(tally) entry;
    char tenant[64];
    struct usage usage;
};

struct device_meter {
    struct energy energy;
    uint64_t millijoules; /* the sensor's last reading, or 0 */
    int64_t read_at;
    double recorded_idle_joules;
    double gpu_seconds;
};

struct metering {
    struct book *book;
    struct recorder *recorder;
    struct device_meter devices[ACCOUNT_MAX_DEVICES];
    SLIST_HEAD(, tally) tallies; /* of the leases that are no longer in the book */

    struct event *timer, *sensor;
    int sensor_fd;
    pid_t sensor_pid;
    bool sensor_is_asked;
    struct rapl rapl;
    int64_t stepped_at, reviewed_at, priced_at, recorded_at;
    struct sharer **sharers;
    size_t sharer_capacity;
};

/* Logs a failure and returns null. */
struct metering *metering_create(struct event_base *events, struct book *book);

/* Records and frees the book's leases, which must all have ended. */
void metering_destroy(struct metering *metering);

/* Brings the leases' figures up to the present. */
void metering_step(struct metering *metering);

/* The same, and hands the figures to the recorder. */
void metering_record(struct metering *metering);

/* Hands the recorder the runs of a job that have only just ended. Returns the number of the first whose energy is not
 * known yet, or INT64_MAX. */
int64_t metering_record_job(struct metering *metering, const char *job);

/* What the device is taken to draw when idle. */
double metering_idle_watts(const struct metering *metering, unsigned device);
