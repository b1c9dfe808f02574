/* What a restarted server needs to adopt running jobs: a folder with a file for each lease and each worker. It is
 * always up to date, so a server may be killed at any moment. It is not synced to disk, since no worker outlasts the
 * machine. */
#pragma once

#include "account/account.h"
#include "server/config/inventory.h"
#include "server/lease/lease.h"

#include <sys/types.h>

struct state {
    int folder; /* -1 if nothing is kept */
    const char *path;
    const struct inventory *inventory;
    bool warned;
    /* These stay the same from server to server. */
    uint8_t secret[LINK_TENANT_SECRET_SIZE]; /* each tenant's secret is derived from it */
    uint64_t socket_name[2];
};

/* While a server drains it grants no lease. */
struct drain {
    bool is_on;
    double deadline;                /* when the leases that are left end, in seconds since 1970; 0 for never */
    char reason[LEASE_REASON_SIZE]; /* the end_reason that they then get */
};

struct lease_record {
    int64_t id;
    char key[KEY_IDENTITY_SIZE];
    uint8_t token[PROTOCOL_TOKEN_SIZE];
    struct lease_request request;
    struct device_list devices;
    uint64_t memory[ACCOUNT_MAX_DEVICES], pinned_limit;
    double started;
};

struct worker_record {
    pid_t pid;
    int64_t born;  /* its start time, which tells it from a later process with its id */
    int64_t lease; /* 0 for an observer */
    unsigned slot;
    enum request_kind kind;
    char key[KEY_IDENTITY_SIZE];
    uint8_t ticket[16], secret[PROTOCOL_SECRET_SIZE];
    char scratch[128];
};

/* `path` may be empty, and must outlive the state. If the folder cannot be used, that is a warning if it is optional.
 * Logs a failure. */
int state_open(struct state *state, const char *path, bool is_optional, const struct inventory *inventory);
void state_close(struct state *state);

/* Unlike the other records, a drain is synced to disk and outlasts a reboot, which is often what it is for. Returns
 * whether the next server will find it as given. */
bool state_save_drain(struct state *state, const struct drain *drain);
struct drain state_read_drain(const struct state *state);

/* A failure to save is only a warning: the job goes on, but the next server cannot adopt it. */
void state_save_lease(struct state *state, const struct lease *lease);
void state_drop_lease(struct state *state, int64_t id);

/* Fills in `born`. Returns the listening socket at which the next server will find the worker, or -1. */
int state_save_worker(struct state *state, struct worker_record *record);
void state_drop_worker(struct state *state, pid_t pid);

/* Both return arrays that the caller frees. They warn of records that this server cannot use, and leave them. */
struct lease_record *state_read_leases(struct state *state, size_t *count);
struct worker_record *state_read_workers(struct state *state, size_t *count);

bool state_has_lease(const struct state *state, int64_t id);

/* Whether the recorded process still runs, and not merely another with its id. */
bool state_worker_lives(const struct worker_record *record);

/* Returns a connection to the worker that does not block, or -1. */
int state_call_worker(const struct state *state, pid_t pid);
