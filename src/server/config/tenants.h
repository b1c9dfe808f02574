/* The tenants of a server, their ceilings and their keys. */
#pragma once

#include "link/core/key.h"
#include "pool/priority.h"

/* A ceiling of 0 means that there is none. Each covers all the tenant's leases on this server. */
struct tenant {
    char name[64];
    bool admin;             /* sees every lease and all usage, and may kill any lease and drain the server */
    bool exclusive;         /* may ask for exclusive leases */
    unsigned gpus;          /* a device counts once for each lease on it */
    unsigned share;         /* of any one device */
    enum priority priority; /* the highest that its leases may ask for */
    uint64_t memory;
    uint64_t default_memory;       /* for each device of a lease that states none */
    uint64_t pinned_memory;        /* for each lease */
    unsigned weight;               /* of its part of the time that no lease has reserved */
    double max_time, idle_timeout; /* of each lease, in seconds */
};

struct tenant_table {
    struct tenant *all;
    size_t tenant_count;
    struct key *keys;
    size_t key_count;
};

/* Returns a tenant with no ceilings, valid until the next is added, or null if memory is short. */
struct tenant *tenants_add(struct tenant_table *tenants, const char *name);
bool tenants_add_key(struct tenant_table *tenants, const struct key *key);

/* For the key of `serve --key`: adds it, and adds its tenant as an administrator unless the table has that tenant. */
bool tenants_add_owner(struct tenant_table *tenants, const struct key *key);

struct tenant *tenants_find(const struct tenant_table *tenants, const char *name);
/* Finds a key by the name that key_identity gives it. */
const struct key *tenants_find_key(const struct tenant_table *tenants, const char *identity);
bool tenants_has_key(const struct tenant_table *tenants, const struct key *key);

void tenants_fini(struct tenant_table *tenants);
