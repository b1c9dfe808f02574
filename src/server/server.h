/* The server: admits clients, gives each a worker and hands it the client's lanes. It never loads a driver. */
#pragma once

#include "link/core/net.h"
#include "server/config/tenants.h"
#include "server/lease/scheduler.h"
#include "server/process/device_probe.h"
#include "server/process/sandbox.h"

#include <limits.h>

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
    struct sandbox *sandbox; /* null if the workers are the user's own */

    /* Runs on SIGHUP, and may change the fields below. Null if there is nothing to read again. */
    void (*reload)(struct server_config *config);
    struct roster roster;
    enum scheduler scheduler;
    unsigned max_clients;
    unsigned warm_workers;
    unsigned warm_idle_s;
    uint64_t cache_size;
    double watts, idle_watts; /* negative unless stated */
};

struct server;

/* Returns a listening socket, and puts the port that it got into `name`. Logs a failure, which names `flag`. */
int server_listen(struct net_name *name, const char *flag);

/* Takes over the sockets, of which the second may be -1. `config` must outlive the server. Logs a failure. */
int server_create(struct server_config *config, int listen_fd, int metrics_fd, struct server **out);

/* Serves until SIGINT or SIGTERM. After SIGTERM it leaves running jobs to the next server, if there are any and it has
 * a folder for that. It then returns true, and the process must end without server_destroy. */
bool server_run(struct server *server);

/* Kills the workers and waits for them. */
void server_destroy(struct server *server);
