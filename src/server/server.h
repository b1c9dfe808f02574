/* The server: admits clients, gives each a worker and hands it the client's lanes. It never loads a driver. */
#pragma once

#include "link/core/net.h"
#include "server/config/settings.h"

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
