/* The recorder does all of a server's work on its ledger, on two threads of its own, so that neither a slow disk nor a
 * long report holds up admission or the scheduler. One thread writes and answers short questions; the other runs the
 * reports, one at a time. Call every function here from the event loop's thread. */
#pragma once

#include "server/usage/ledger.h"

struct event_base;
struct recorder;
struct recorder_job;

/* With a null path, or if the ledger `is_optional` and its file cannot be used, it lives in memory. Logs a failure and
 * returns null. */
struct recorder *recorder_create(struct event_base *events, const char *path, bool is_optional);

/* Writes what is pending, and logs where it is if the ledger cannot take it. Unfinished jobs are cancelled. */
void recorder_destroy(struct recorder *recorder);

/* Takes over an array of records, as ledger_write describes them. They reach the file within about a second. */
void recorder_add(struct recorder *recorder, json_t *records);

/* Whether the last attempt to write has failed. */
bool recorder_is_failing(struct recorder *recorder);

/* These two wait for the disk, so they are only for the server's start. The second returns a record with the sums of
 * what a lease has used. */
int64_t recorder_last_lease(struct recorder *recorder);
json_t *recorder_lease_totals(struct recorder *recorder, int64_t id);

struct recorder_task {
    bool is_report;
    /* Runs on one of the recorder's threads, once every record added before it has been written, or has failed to be:
     * then `write_problem` says why. Returns text from malloc, or null. */
    char *(*work)(struct ledger *ledger, json_t *input, const char *write_problem);
    json_t *input; /* the job takes it over; it must share no value with the caller */
    /* Runs on the event loop, unless the job is cancelled, and takes over the text. */
    void (*done)(void *context, char *text);
    void *context;
};

/* The job is valid until its `done` runs or it is cancelled. Returns null if memory is short. */
struct recorder_job *recorder_submit(struct recorder *recorder, struct recorder_task task);

/* Interrupts the job if it is running. */
void recorder_cancel(struct recorder_job *job);
