/* The TCP lanes of one link, and the extra connection that carries their acknowledgements and the goodbye. Each end has
 * a group. It notices connections that have ended, and tells an outage from a peer that has left. Making new
 * connections is up to link.c and listener.c.
 *
 * An index is a lane's or PROTOCOL_ACK_CHANNEL. Only one thread, the monitor, may watch, disconnect and reconnect. The
 * other functions are safe from any thread. */
#pragma once

#include "link/core/lane.h"
#include "link/core/protocol.h"

#include <poll.h>

struct tcp_group;

enum { TCP_GROUP_MOST_OTHERS = 4 };

/* `secret` is the ticket's. Returns null with errno set. */
struct tcp_group *tcp_group_create(const uint8_t secret[PROTOCOL_SECRET_SIZE], enum link_end own_end);
/* No thread may be using the group or its lanes. Accepts null. */
void tcp_group_destroy(struct tcp_group *group);
/* For the child of a fork: closes its copies of the descriptors, async-signal-safely. Accepts null. */
void tcp_group_abandon(struct tcp_group *group);

/* Starts a lane on its first connection, which it takes over even if it fails. The group owns the lane. */
int tcp_group_add(struct tcp_group *group, unsigned index, int fd, struct lane **out);
bool tcp_group_has(const struct tcp_group *group, unsigned index);

/* Resets the connection if it still stands, and returns how many bytes have been received. */
uint64_t tcp_group_disconnect(struct tcp_group *group, unsigned index);

/* Takes over `fd`, even if it fails. `delivered` is what tcp_group_disconnect returned at the other end. */
int tcp_group_reconnect(struct tcp_group *group, unsigned index, int fd, uint64_t delivered);

/* Returns an index that needs a connection, the acknowledgement channel first; or -1. */
int tcp_group_find_disconnected(const struct tcp_group *group);

/* Whether not one connection stands. */
bool tcp_group_has_no_connection(const struct tcp_group *group);

/* Waits for an event on a connection or on one of `others`, for at most `timeout_ms` and never above a second. Handles
 * the events on connections, and leaves those of `others` in their `revents`. Returns the group's error. */
int tcp_group_watch(struct tcp_group *group, struct pollfd *others, size_t other_count, int timeout_ms);

/* Makes tcp_group_watch return. */
void tcp_group_wake(struct tcp_group *group);

/* Tells the other end that this one is leaving. The lanes go on working until a connection ends. Returns false if the
 * other end may still wait for this one, because there was no acknowledgement channel to send it on. */
bool tcp_group_say_goodbye(struct tcp_group *group);

/* Says goodbye, and makes every lane fail with `error`. */
void tcp_group_end(struct tcp_group *group, int error);

/* Negative once the group has been ended, or the other end has left. */
int tcp_group_error(const struct tcp_group *group);
