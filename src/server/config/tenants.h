/* The tenants of a server, their ceilings and their keys. */
#pragma once

#include "link/core/key.h"

/* A ceiling of 0 is none. Each covers all the tenant's leases on this server. */
struct tenant {
    char name[64];
    bool admin;     /* sees every lease and all usage, and may drain the server */
    bool exclusive; /* may ask for that */
    unsigned gpus;  /* a device counts once for each lease on it */
    unsigned share; /* of any one device */
    uint64_t memory;
    uint64_t default_memory; /* for each device of a lease that states none */
    uint64_t pinned_memory;  /* for each lease */
};

struct roster {
    struct tenant *tenants;
    size_t tenant_count;
    struct key *keys;
    size_t key_count;
};

/* Returns a tenant with no ceilings, valid until the next is added, or null if memory is short. */
struct tenant *roster_add_tenant(struct roster *roster, const char *name);
bool roster_add_key(struct roster *roster, const struct key *key);

/* Adds the key, and its tenant as an administrator unless the roster has it. */
bool roster_add_owner(struct roster *roster, const struct key *key);

struct tenant *roster_find(const struct roster *roster, const char *name);
/* By what key_identity calls it. */
const struct key *roster_find_key(const struct roster *roster, const char *identity);
bool roster_has_key(const struct roster *roster, const struct key *key);

void roster_fini(struct roster *roster);
