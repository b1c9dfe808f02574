/* src/pool is the library that takes leases: it asks servers for offers, chooses by a policy, and holds what it gets.
 * lease_set.h is the way in. It reads no option and sets no variable, so one process may use it for several pools and
 * keys at once, from any threads. */
#pragma once

#include "link/admission.h"

#include <stdlib.h>
#include <string.h>

/* A pool, as one client reaches it. */
struct pool_config {
    struct server_list servers;
    struct admission_settings settings;
    int grace_s; /* how long to keep trying a server that has been lost */
};

static inline void pool_config_fini(struct pool_config *config)
{
    free(config->servers.entries);
    explicit_bzero(config, sizeof *config);
}
