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

/* Reads --grace, for net_grace_s and for the sockets that are tuned from now on. Unlike the other functions, it logs a
 * bad value. */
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

/* The same, but stores the descriptor in `*published` before it connects, so that the child of a fork in another thread
 * can close its copy. After a failure `*published` is -1. */
int net_connect_at(const struct net_address *address, int64_t deadline, atomic_int *published);

/* Receives exactly `size` bytes. Gives up early on a connection that is stalled. */
int net_receive_by(int fd, void *bytes, size_t size, int64_t deadline);

/* Turns off Nagle's delay and turns on the probes that notice a vanished peer. */
void net_tune(int fd);

/* Makes the connection fail if bytes stay unacknowledged for the grace period. Use it only where the peer always reads,
 * since a full window counts too. */
void net_expect_reader(int fd);

/* For a connection that can be replaced: while it has nothing to send, it fails after about 5 seconds of silence from
 * the peer's machine. */
void net_watch_closely(int fd);

/* Whether the connection has had bytes to send, and no answer from the peer's machine, for about 5 seconds. */
bool net_is_stalled(int fd);

/* Makes calls block, so that one system call moves a large buffer. They still return with EAGAIN once a second, which
 * lets the caller see that its lane was shut down. */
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

/* If the program has closed a standard stream, a new descriptor may take its number and receive what the program
 * prints. Returns `fd`, moved above those numbers if need be; or -1 with errno set, also if `fd` is -1. */
int net_keep_clear(int fd);

/* Sends bytes and a descriptor over a local socket, without blocking. */
int net_send_descriptor(int socket_fd, const void *bytes, size_t size, int fd);

/* Receives exactly `size` bytes and a descriptor, which it returns. */
int net_receive_descriptor(int socket_fd, void *bytes, size_t size);
