/* A link is the set of connections between one client process and its worker. Each connection is a lane: an
 * ordered, reliable, authenticated stream of bytes. Nothing above this interface knows the transport.
 *
 * Functions return 0 or a negative errno unless they say otherwise. None raises SIGPIPE.
 *
 * A TCP lane outlasts its connections: during an outage its calls just find nothing or wait, until the grace period is
 * over. For that each end of a link has a thread of its own, with every signal blocked. */
#pragma once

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

/* ---- The client's end */

struct link;

enum { LINK_MAX_SERVERS = 16 };

enum link_role {
    LINK_ROLE_CUDA,
    LINK_ROLE_CUDA_COLD, /* the same, with a worker that has not yet started its driver */
    LINK_ROLE_NVML,
    LINK_ROLE_METER,     /* its worker only takes and gives filler, to time the link */
    LINK_ROLE_RAW_METER, /* the same over bare TCP, whatever the settings */
};

/* Reads the server and key from the environment, is admitted, and has a worker started. On failure it has logged one
 * line with the cause and the fix, within 5 seconds or, under a lease, the grace period: -ENODEV if the server has no
 * device, -ENOENT if none is set. */
int link_connect(enum link_role role, struct link **out);

/* A run may have devices on several servers. It then has a link to each, and its devices are those of the first link's
 * worker, then those of the second's, and so on. Returns how many links that takes, at most LINK_MAX_SERVERS, or fails
 * as link_connect does. link_connect itself takes the first. */
int link_count(void);
int link_connect_to(unsigned index, enum link_role role, struct link **out);

/* Opens a lane to the worker, which learns `index` (below 32, each used once) with it. The link owns the lane. Safe
 * from any thread. Logs a failure. */
int link_open_lane(struct link *link, unsigned index, struct lane **out);

/* "host:port", for messages. */
const char *link_server_name(const struct link *link);

/* "shm"; or "tcp", "rdma" or, if later lanes had to fall back, "rdma+tcp", each perhaps with "-unencrypted". */
const char *link_transport_name(const struct link *link);

/* For the child of a fork: closes its copies of the descriptors, silently and async-signal-safely. */
void link_abandon(struct link *link);

/* Says goodbye to the worker. A process that calls exit does that for the links that it still has. */
void link_destroy(struct link *link);

/* ---- The worker's end */

struct link_port;

/* A worker is started as `yonder-worker DRIVER`, where DRIVER is what it hands to dlopen, with its channel to the
 * server on this descriptor. */
enum { LINK_CONTROL_FD = 3 };

enum { LINK_TENANT_SECRET_SIZE = 32 };

/* What the server tells a worker about its client. */
struct link_grant {
    char tenant[64];
    char cache_folder[1024];                        /* the tenant's own, for module images; empty if there is none */
    uint8_t tenant_secret[LINK_TENANT_SECRET_SIZE]; /* the same for all the tenant's workers on this server */
};

/* Blocks until the server assigns a client. A worker may load its driver before it calls this. */
int link_port_open(int control_fd, struct link_grant *grant, struct link_port **out);

/* Blocks until the client has opened another lane. One thread at a time. The port owns the lane. Fails once no more
 * can come, since the client has gone. */
int link_port_accept(struct link_port *port, unsigned *index, struct lane **out);
