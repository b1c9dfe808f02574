#include "server/config/tenants.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tenant *roster_add_tenant(struct roster *roster, const char *name)
{
    struct tenant *tenants = reallocarray(roster->tenants, roster->tenant_count + 1, sizeof *tenants);
    if (!tenants)
        return NULL;
    roster->tenants = tenants;
    struct tenant *tenant = &tenants[roster->tenant_count++];
    *tenant = (struct tenant){.exclusive = true};
    snprintf(tenant->name, sizeof tenant->name, "%s", name);
    return tenant;
}

bool roster_add_key(struct roster *roster, const struct key *key)
{
    struct key *keys = reallocarray(roster->keys, roster->key_count + 1, sizeof *keys);
    if (!keys)
        return false;
    roster->keys = keys;
    keys[roster->key_count++] = *key;
    return true;
}

bool roster_add_owner(struct roster *roster, const struct key *key)
{
    if (!roster_find(roster, key->tenant)) {
        struct tenant *tenant = roster_add_tenant(roster, key->tenant);
        if (!tenant)
            return false;
        tenant->admin = true;
    }
    return roster_add_key(roster, key);
}

struct tenant *roster_find(const struct roster *roster, const char *name)
{
    for (size_t i = 0; i < roster->tenant_count; i++)
        if (strcmp(roster->tenants[i].name, name) == 0)
            return &roster->tenants[i];
    return NULL;
}

const struct key *roster_find_key(const struct roster *roster, const char *identity)
{
    for (const struct key *key = roster->keys; key < roster->keys + roster->key_count; key++) {
        char own[KEY_IDENTITY_SIZE];
        key_identity(key, own);
        if (strcmp(own, identity) == 0)
            return key;
    }
    return NULL;
}

bool roster_has_key(const struct roster *roster, const struct key *key)
{
    for (size_t i = 0; i < roster->key_count; i++)
        if (key_equals(&roster->keys[i], key))
            return true;
    return false;
}

void roster_fini(struct roster *roster)
{
    if (roster->keys)
        explicit_bzero(roster->keys, roster->key_count * sizeof *roster->keys);
    free(roster->keys);
    free(roster->tenants);
    *roster = (struct roster){0};
}
