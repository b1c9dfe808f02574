/* All that a server is told when it starts. The command line fills it in, and the server's parts only read it. */
#pragma once

#include "server/config/inventory.h"
#include "server/config/tenants.h"

#include <limits.h>

struct sandbox;

/* In the order of the --scheduler option. */
enum scheduler { SCHEDULER_CREDIT, SCHEDULER_LEAST_ATTAINED };

struct server_config {
    struct inventory inventory;
    enum transport transport;
    bool allow_unencrypted;
    const char *shm_socket;      /* null for an abstract socket */
    char cache_folder[900];      /* empty for none */
    char ledger_path[PATH_MAX];  /* empty to keep the ledger in memory */
    bool ledger_is_optional;     /* if its file cannot be used, keep it in memory */
    char state_folder[PATH_MAX]; /* empty if workers end with the server */
    bool state_is_optional;
    bool reads_energy;
    bool logs_leases;        /* at the default level; a private server does not */
    uint64_t swap_size;      /* the host memory for swapped leases; 0 for no swapping */
    uint64_t context_memory; /* for each process, if the next is set; see lease/contexts.h */
    bool states_context_memory;
    struct sandbox *sandbox; /* null if the workers are the user's own */

    /* Runs on SIGHUP, and may change the fields below. Returns false if the old ones had to stay. Null if there is
     * nothing to read again. */
    bool (*reload)(struct server_config *config);
    struct tenant_table tenants;
    enum scheduler scheduler;
    unsigned max_clients;
    unsigned warm_workers;
    unsigned warm_idle_s;
    uint64_t cache_size;
    double suspend_after;     /* in seconds; 0 for never */
    double checkpoint_after;  /* likewise */
    double watts, idle_watts; /* negative unless stated */
};
