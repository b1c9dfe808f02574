/* The book of leases: what is granted, what waits, and what can still be had. */
#pragma once

#include "server/lease/lease.h"
#include "server/lease/state.h"
#include "server/server.h"

TAILQ_HEAD(lease_list, lease);

struct book {
    const struct server_config *config;
    struct state *state;      /* null if leases are not kept */
    struct lease_list leases; /* active and ended, oldest first */
    struct lease_list queue;
    int64_t last_id;
    bool draining;
    /* Runs when a lease is granted or ends. */
    void (*on_change)(void *context);
    void *context;
};

/* What the active leases have of one device. */
struct occupancy {
    unsigned leases, unshared_leases; /* the latter state no share */
    bool exclusive;
    unsigned share;
    uint64_t reserved, used, used_unreserved;
    double load, utilisation;
};

/* With a tenant's name, counts only that tenant's. */
struct occupancy book_occupancy(const struct book *book, unsigned device, const char *tenant);

/* What a request would get. */
struct fit {
    unsigned available, possible; /* devices: now, and on an empty server */
    struct device_list devices;   /* the available ones, best first; else the possible ones */
    char reason[256];             /* why not all, as the rest of a sentence that starts with the server's name */
};

void book_fit(const struct book *book, const char *tenant, const struct lease_request *request, struct fit *out);

/* Returns a lease with one reference: active or, if `wait`, perhaps queued. Else null, and `fit` has the reason. */
struct lease *book_request(struct book *book, const struct key *key, const struct lease_request *request, bool wait,
                           struct fit *fit);

/* Returns an earlier server's lease, active and with one reference; or null. `account_fd` stays the caller's, and is -1
 * if no worker has the lease's account. */
struct lease *book_restore(struct book *book, const struct lease_record *record, const struct key *key, int account_fd);

/* Returns a visitor to these devices, or with none to those that a lease would get; else as book_request. */
struct lease *book_visit(struct book *book, const struct key *key, const struct device_list *devices, struct fit *fit);

/* Returns the tenant's active lease with that token, with a new reference; or null. */
struct lease *book_join(struct book *book, const char *tenant, const uint8_t token[PROTOCOL_TOKEN_SIZE]);

/* The same, with the token as servers_format_token writes it. */
struct lease *book_join_by_text(struct book *book, const char *tenant, const char *token);

/* Drops a reference. With the last, the lease ends. */
void book_release(struct lease *lease);

/* Frees an ended lease. */
void book_forget(struct lease *lease);

/* Grants what the queue can now have, and brings limits and weights up to date. */
void book_review(struct book *book);
