/* What a worker gets from the server that starts it. */
#pragma once

#include <stdint.h>

/* A worker is started as `yonder-worker DRIVER`, where DRIVER is what it hands to dlopen, with its channel to the
 * server on this descriptor. */
enum { LINK_CONTROL_FD = 3 };

enum { LINK_TENANT_SECRET_SIZE = 32 };

/* What the server tells a worker about its client. */
struct link_grant {
    char tenant[64];
    char cache_folder[1024];                        /* the tenant's own, for module images; empty if there is none */
    uint8_t tenant_secret[LINK_TENANT_SECRET_SIZE]; /* the same for all the tenant's workers on this server */
};
