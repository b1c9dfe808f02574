/* The local socket through which a process lets its lease's watchdog see it end.
 *
 * A process that is killed cannot say goodbye, and to its worker the end of its connections looks like an outage. So
 * `yonder run` and `yonder lease` start a watchdog. Each link connects to it and names its ticket. The kernel closes
 * that connection however the process ends, and the watchdog then tells the server. */
#pragma once

#include "link/core/net.h"
#include "link/core/protocol.h"

/* All that a process ever sends. Any local user can connect, so it proves that it knows the lease's token. */
struct watchdog_registration {
    uint8_t ticket[PROTOCOL_TICKET_SIZE];
    uint8_t proof[PROTOCOL_PROOF_SIZE];
};

/* Returns a listening socket that does not block, or a negative errno. Its abstract name is derived from the token. */
int watchdog_socket_listen(const uint8_t token[PROTOCOL_TOKEN_SIZE]);

/* Stores the connection in `*fd`, as net_connect_at does. Fails with -ECONNREFUSED if the lease has no watchdog in
 * this network namespace. */
int watchdog_socket_register(const uint8_t token[PROTOCOL_TOKEN_SIZE], const uint8_t ticket[PROTOCOL_TICKET_SIZE],
                             atomic_int *fd);

bool watchdog_registration_is_signed(const struct watchdog_registration *registration,
                                     const uint8_t token[PROTOCOL_TOKEN_SIZE]);
