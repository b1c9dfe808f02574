/* The local socket through which a process lets its lease's watchdog see it end.
 *
 * A process that is killed cannot say goodbye, and to its worker the end of its connections looks like an outage. So
 * `yonder run` and `yonder lease` start a watchdog, and Kubernetes' plug-in is one. Each link connects to it and names
 * its ticket. The kernel closes that connection however the process ends, and the watchdog then tells the server. */
#pragma once

#include "link/servers.h"

/* Returns a listening socket that does not block, or a negative errno. Its abstract name is derived from the token. */
int watchdog_socket_listen(const uint8_t token[PROTOCOL_TOKEN_SIZE]);

/* Stores the connection in `*fd`, as net_connect_at does. Fails with -ECONNREFUSED if the lease has no watchdog within
 * reach. */
int watchdog_socket_register(const struct server_entry *lease, const uint8_t ticket[PROTOCOL_TICKET_SIZE],
                             atomic_int *fd);

/* A run's processes inherit the name of its lease's first server. Once the lease has moved, the watchdog opens a second
 * socket, the locator, at which it tells where the lease is. */
int watchdog_socket_open_locator(const uint8_t token[PROTOCOL_TOKEN_SIZE]);
void watchdog_socket_tell_location(int locator, const struct net_name *server);

/* Replaces the entry's name, and returns true, if a locator answers. */
bool watchdog_socket_locate(struct server_entry *lease);

/* The watchdog's end. Set the first two fields, and zero the rest. */
struct watchdog_links {
    int listener;
    uint8_t token[PROTOCOL_TOKEN_SIZE];
    struct watched_link *all;
    size_t count;
};

/* Like poll on the caller's `watches`, but also returns when a link has come or gone. */
void watchdog_links_await(struct watchdog_links *links, struct pollfd *watches, size_t count, int timeout_ms);

/* Hands `tell` the ticket of each link that has gone, until that returns false; those left are handed over the next
 * time. Returns whether none is left. */
bool watchdog_links_report(struct watchdog_links *links, bool (*tell)(void *context, const uint8_t *ticket),
                           void *context);

bool watchdog_links_any_alive(const struct watchdog_links *links);
void watchdog_links_close(struct watchdog_links *links);
