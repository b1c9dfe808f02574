/* A lane is an ordered, reliable stream of bytes between a client and its worker. This is what its users may do with
 * one, and what each kind of lane implements.
 *
 * Functions return 0 or a negative errno unless they say otherwise. None raises SIGPIPE. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

/* One thread may send on a lane while another receives and any number wait; callers serialise each direction. */
struct lane;

/* Blocks until the transport has taken every byte. */
int lane_send(struct lane *lane, const struct iovec *parts, int count);

/* Never blocks. Returns the number of bytes read, 0 if none have arrived, or a negative errno once the lane is lost. */
ssize_t lane_receive(struct lane *lane, void *buffer, size_t capacity);

/* Blocks until all `size` bytes have been read. */
int lane_receive_all(struct lane *lane, void *buffer, size_t size);

/* Sleeps until lane_receive may have something to report, or for `timeout_us` (negative: no limit). Returns false on
 * a timeout. Bytes that the lane holds already count. */
bool lane_wait(struct lane *lane, int64_t timeout_us);

/* Makes blocked and later calls fail, at both ends, and perhaps on the link's other lanes. Safe from any thread. */
void lane_shutdown(struct lane *lane);

/* Where a lane adds up the bytes that pass through it. */
struct lane_counters {
    _Atomic uint64_t *received, *sent;
};

/* ---- For the kinds of lane. A kind's own structure starts with a struct lane. */

struct lane_methods {
    int (*send)(struct lane *lane, const struct iovec *parts, int count);
    /* Reads up to `capacity` bytes, which is above 0, and blocks until it has `least`, which may be 0. */
    ssize_t (*receive)(struct lane *lane, void *buffer, size_t least, size_t capacity);
    bool (*wait)(struct lane *lane, int64_t timeout_us);
    void (*shutdown)(struct lane *lane);
    /* For the child of a fork: closes its copies of the descriptors, so that the peer notices nothing. It must be
     * async-signal-safe. */
    void (*abandon)(struct lane *lane);
    void (*destroy)(struct lane *lane);
};

struct lane {
    const struct lane_methods *methods;
    const struct lane_counters *counters; /* null, or where to count the bytes */
};

int lane_send_bytes(struct lane *lane, const void *bytes, size_t size);

/* Like lane_receive_all, but fails with -ETIMEDOUT at the deadline. */
int lane_receive_by(struct lane *lane, void *buffer, size_t size, int64_t deadline);

/* Call the methods of these names. Both accept null. */
void lane_abandon(struct lane *lane);
void lane_destroy(struct lane *lane);

/* A lane straight over a stream socket, which it takes over even if it fails and returns null. */
struct lane *socket_lane_create(int fd);

int socket_lane_fd(const struct lane *lane);
