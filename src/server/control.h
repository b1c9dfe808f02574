/* The server's end of control sessions, which answers questions about offers, leases, status, usage and draining.
 * docs/protocol.md has the messages. A session holds at most one lease, until the lease is released. If the connection
 * ends first, however it ends, the lease waits out the grace period for another session to resume it. */
#pragma once

#include "server/move/moves.h"
#include "server/process/workers.h"
#include "server/usage/metering.h"

#include <openssl/types.h>

struct control {
    struct event_base *events;
    struct lease_table *table;
    struct metering *metering;
    struct workers *workers;
    struct moves *moves;
    char id[17]; /* tells a client that two addresses lead to one server */
    LIST_HEAD(, session) sessions;
    unsigned session_count;
    struct event *limits_timer; /* see ending_start */
};

bool control_is_full(const struct control *control);

/* Takes over the connection, on which `key` has been proven. */
void control_add(struct control *control, int fd, SSL *ssl, const struct key *key);

/* Holds an active lease as if its session had just broken. */
void control_await_holder(struct control *control, struct lease *lease);

/* Closes the sessions whose keys are not in `tenants`; with null, all. */
void control_close(struct control *control, const struct tenant_table *tenants);
