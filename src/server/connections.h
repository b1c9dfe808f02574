/* Every connection to the server, from its first byte until it is passed to a worker as a lane or to the control, or
 * has had its answer. */
#pragma once

#include "link/core/net.h"
#include "server/control.h"

#include <sys/queue.h>

TAILQ_HEAD(connection_list, connection);

struct connections {
    struct event_base *events;
    const struct server_config *config;
    struct workers *workers;
    struct control *control;
    struct admission_reply offer;   /* what every client is told */
    struct connection_list pending; /* oldest first */
    unsigned count, max_count;
};

/* Takes over `fd`, which does not block. */
void connections_add(struct connections *connections, int fd, const struct sockaddr *peer, socklen_t peer_size);

/* Closes the oldest connection. Returns false if there is none. */
bool connections_shed(struct connections *connections);

void connections_close_all(struct connections *connections);
