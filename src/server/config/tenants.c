#include "server/config/tenants.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tenant *tenants_add(struct tenant_table *tenants, const char *name)
{
    struct tenant *more = reallocarray(tenants->all, tenants->tenant_count + 1, sizeof *more);
    if (!more)
        return NULL;
    tenants->all = more;
    struct tenant *tenant = &more[tenants->tenant_count++];
    *tenant = (struct tenant){.exclusive = true, .weight = 1};
    snprintf(tenant->name, sizeof tenant->name, "%s", name);
    return tenant;
}

bool tenants_add_key(struct tenant_table *tenants, const struct key *key)
{
    struct key *keys = reallocarray(tenants->keys, tenants->key_count + 1, sizeof *keys);
    if (!keys)
        return false;
    tenants->keys = keys;
    keys[tenants->key_count++] = *key;
    return true;
}

bool tenants_add_owner(struct tenant_table *tenants, const struct key *key)
{
    if (!tenants_find(tenants, key->tenant)) {
        struct tenant *tenant = tenants_add(tenants, key->tenant);
        if (!tenant)
            return false;
        tenant->admin = true;
        tenant->priority = PRIORITY_HIGH;
    }
    return tenants_add_key(tenants, key);
}

struct tenant *tenants_find(const struct tenant_table *tenants, const char *name)
{
    for (size_t i = 0; i < tenants->tenant_count; i++)
        if (strcmp(tenants->all[i].name, name) == 0)
            return &tenants->all[i];
    return NULL;
}

const struct key *tenants_find_key(const struct tenant_table *tenants, const char *identity)
{
    for (const struct key *key = tenants->keys; key < tenants->keys + tenants->key_count; key++) {
        char own[KEY_IDENTITY_SIZE];
        key_identity(key, own);
        if (strcmp(own, identity) == 0)
            return key;
    }
    return NULL;
}

bool tenants_has_key(const struct tenant_table *tenants, const struct key *key)
{
    for (size_t i = 0; i < tenants->key_count; i++)
        if (key_equals(&tenants->keys[i], key))
            return true;
    return false;
}

void tenants_fini(struct tenant_table *tenants)
{
    if (tenants->keys)
        explicit_bzero(tenants->keys, tenants->key_count * sizeof *tenants->keys);
    free(tenants->keys);
    free(tenants->all);
    *tenants = (struct tenant_table){0};
}
