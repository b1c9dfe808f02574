/* Addresses and sockets. Functions return a negative errno on failure and log nothing. */
#pragma once

#include "base/deadline.h"

#include <netdb.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

/* A server as people write it. */
struct net_name {
    char host[256];
    char port[6];
    char text[266]; /* "host:port" */
};

struct net_address {
    struct sockaddr_storage storage;
    socklen_t size;
};

/* Takes --grace for the sockets tuned from now on. Unlike the rest, it logs a bad value. */
int net_read_options(void);

int net_grace_s(void);

/* Reads "host", "host:port", "[v6]:port" or a bare IPv6 address. */
int net_parse_name(const char *text, struct net_name *out);

/* Returns what getaddrinfo does. */
int net_resolve(const struct net_name *name, struct addrinfo **out);

/* `name` is a path, or "@" and an abstract name. */
int net_local_address(const char *name, struct net_address *out);

bool net_is_own_address(const struct net_address *address);

/* Returns a connected, tuned socket that closes on exec. */
int net_connect(const struct net_address *address, int64_t deadline);

/* The same, and `*published` names the socket from its birth, for the child of a fork to close. After a failure it is
 * -1.
 */
int net_connect_at(const struct net_address *address, int64_t deadline, atomic_int *published);

/* Receives exactly `size` bytes. Gives up early on a connection that is stalled. */
int net_receive_by(int fd, void *bytes, size_t size, int64_t deadline);

/* Turns off Nagle's delay and turns on the probes that notice a vanished peer. */
void net_tune(int fd);

/* For a connection whose peer always reads: gives up as soon on bytes that it does not acknowledge. */
void net_expect_reader(int fd);

/* For a connection that can be replaced: gives up on a silent peer within seconds, if there is nothing to send. */
void net_watch_closely(int fd);

/* Whether such a connection has been sending in vain for as long. */
bool net_is_stalled(int fd);

/* Blocking calls move a large buffer with one system call. They still come up once a second. */
void net_make_blocking(int fd);

/* Resets the connection, which drops what is queued on it, and wakes whoever is blocked on it. The descriptor stays
 * open. */
void net_reset(int fd);

bool net_has_unread(int fd);

/* Like poll, but entries with a negative descriptor do not count: Linux refuses a set with more entries than the
 * process may have open files. At most NET_MOST_WATCHES. */
enum { NET_MOST_WATCHES = 64 };
int net_poll(struct pollfd *watches, size_t count, int timeout_ms);

/* Whether this negative errno says that the process or the system has run out of descriptors. */
bool net_lacks_files(int error);
#define NET_FILES_ADVICE "Raise the limit on open files (ulimit -n)"

/* Moves a new descriptor off a standard stream that the program has closed, lest what it prints land there. Passes on
 * a failure, as -1 with errno set. */
int net_keep_clear(int fd);

/* Sends bytes and a descriptor over a local socket, without blocking. */
int net_send_descriptor(int socket_fd, const void *bytes, size_t size, int fd);

/* Receives exactly `size` bytes and a descriptor, which it returns. */
int net_receive_descriptor(int socket_fd, void *bytes, size_t size);
