/* Answers the commands that work on the pool: offers, leases, status, usage and drain. docs/protocol.md has the
 * messages. A session holds at most one lease, until the lease is released. If the connection ends first,
 * however it ends, the lease waits out the grace period for another session to resume it. */
#pragma once

#include "server/process/workers.h"
#include "server/usage/metering.h"

#include <openssl/types.h>

struct desk {
    struct event_base *events;
    struct book *book;
    struct metering *metering;
    struct workers *workers;
    char id[17]; /* tells a client that two addresses lead to one server */
    LIST_HEAD(, session) sessions;
    unsigned session_count;
};

bool desk_is_full(const struct desk *desk);

/* Takes over the connection, on which `key` has been proven. */
void desk_add(struct desk *desk, int fd, SSL *ssl, const struct key *key);

/* Holds an active lease as if its session had just broken. */
void desk_expect(struct desk *desk, struct lease *lease);

/* Closes the sessions whose keys are not in `roster`; with null, all. */
void desk_close(struct desk *desk, const struct roster *roster);
