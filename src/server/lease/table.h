/* The lease table: the leases that are granted, the requests that wait, and what can still be had. */
#pragma once

#include "server/config/settings.h"
#include "server/lease/counters.h"
#include "server/lease/lease.h"
#include "server/lease/reasons.h"
#include "server/lease/state.h"

TAILQ_HEAD(lease_list, lease);

/* See account/checkpoint.h. */
struct freeze {
    int64_t began; /* on the monotonic clock; 0 while there is none */
    bool is_used;  /* a worker has been cleared to restore in it */
};

struct lease_table {
    const struct server_config *config;
    struct state *state;      /* null if leases are not kept */
    struct lease_list leases; /* active and ended, oldest first */
    struct lease_list queue;
    int64_t last_id;
    bool is_adopting; /* some leases are not in the table yet, so nobody may be given their memory */
    struct drain drain;
    struct reasons reasons;
    struct counters counters;
    struct freeze freezes[ACCOUNT_MAX_DEVICES];
    /* checkpoint-after has been on, or may have been for the server from which a lease was adopted. A checkpoint must
     * be restored whatever the setting is by then. */
    bool may_have_checkpoints;
    /* Runs when a lease is granted or ends. */
    void (*on_change)(void *context);
    void *context;
};

/* What the active leases have of one device. */
struct occupancy {
    unsigned leases, unshared_leases; /* the latter reserve no share */
    bool exclusive;
    unsigned share;
    uint64_t reserved, used, used_unreserved; /* with what is swapped */
    uint64_t swapped;
    uint64_t contexts, reserved_contexts; /* of all, and of those that reserve memory; with what is checkpointed */
    uint64_t resident_contexts;
    uint64_t checkpoints; /* the host memory for those */
    bool is_swapping;     /* some lease is swapped, or is about to be */
    double load, utilisation;
};

/* Adds up the active leases on a device: those of one tenant, or with null all. */
struct occupancy lease_table_occupancy(const struct lease_table *table, unsigned device, const char *tenant);

/* The same for all but the leases of one Kubernetes cluster. */
struct occupancy lease_table_occupancy_outside(const struct lease_table *table, unsigned device, const char *cluster);

/* What leases with no reservation must leave for contexts. While nothing is reserved, that is the driver's business. */
static inline uint64_t occupancy_set_aside(const struct occupancy *all)
{
    return all->reserved ? all->contexts : 0;
}

/* What a request would get. */
struct fit {
    unsigned available, possible; /* devices: now, and on an empty server */
    struct device_list devices;   /* the available ones, best first; else the possible ones */
    char reason[256];             /* why not all, as the rest of a sentence that starts with the server's name */
    enum refusal_cause cause;
    bool swaps; /* even the best device has room only by swapping */
};

void lease_table_fit(const struct lease_table *table, const char *tenant, const struct lease_request *request,
                     struct fit *out);

/* Returns a lease with one reference: active or, if `wait`, perhaps queued. Else null, and `fit` has the reason. */
struct lease *lease_table_request(struct lease_table *table, const struct key *key, const struct lease_request *request,
                                  bool wait, struct fit *fit);

/* Returns an earlier server's lease, active and with one reference; or null. `account_fd` stays the caller's, and is -1
 * if no worker has the lease's account. */
struct lease *lease_table_restore(struct lease_table *table, const struct lease_record *record, const struct key *key,
                                  int account_fd);

/* Returns an observer of these devices, or with none of those that a lease would get. Fails as lease_table_request
 * does. */
struct lease *lease_table_observe(struct lease_table *table, const struct key *key, const struct device_list *devices,
                                  struct fit *fit);

/* Returns the tenant's active lease with that token, with a new reference; or null, also if the server has ended it. */
struct lease *lease_table_join(struct lease_table *table, const char *tenant, const uint8_t token[PROTOCOL_TOKEN_SIZE]);

/* The same, with the token as servers_format_token writes it. */
struct lease *lease_table_join_by_text(struct lease_table *table, const char *tenant, const char *token);

/* Returns the active lease with that number, with no new reference; or null. */
struct lease *lease_table_find(const struct lease_table *table, int64_t id);

/* Returns the active lease on the device that follows `lease`, or with null the first; or null. With `is_sole`, it
 * passes over those that have other devices too. */
struct lease *lease_table_next(const struct lease_table *table, unsigned device, bool is_sole, struct lease *lease);

/* Drops a reference. With the last, the lease ends. */
void lease_table_release(struct lease *lease);

/* Frees an ended lease. */
void lease_table_forget(struct lease *lease);

/* Grants what the queue can now have, and brings limits and weights up to date. */
void lease_table_review(struct lease_table *table);

/* Makes the imports of IPC handles by all the leases of this one's tenant wait, until the second call. The first
 * returns whether another of them has imported any before. */
bool lease_table_hold_imports(struct lease *lease);
void lease_table_release_imports(struct lease *lease);
