/* A link is the set of lanes between one client process and its worker, each an ordered, reliable, authenticated stream
 * of bytes. Nothing above this interface knows the transport.
 *
 * Functions return 0 or a negative errno unless they say otherwise. None raises SIGPIPE.
 *
 * A TCP lane outlasts its connections: during an outage its calls just find nothing or wait, until the grace period is
 * over. For that each end of a link has a monitor thread, with every signal blocked. */
#pragma once

#include "link/core/grant.h"
#include "link/core/lane.h"
#include "link/core/limits.h"

/* ---- The client's end */

struct link;

enum link_role {
    LINK_ROLE_CUDA,
    LINK_ROLE_CUDA_COLD, /* the same, with a worker that has not yet started its driver */
    LINK_ROLE_NVML,
    LINK_ROLE_PROBE,     /* its worker loads no driver, and only receives and sends filler, to time the link */
    LINK_ROLE_RAW_PROBE, /* the same over bare TCP, whatever the settings */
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

/* For a link that was lost with the negative errno `cause`: asks the server whether it ended the worker or its lease,
 * which takes up to 5 seconds. Returns false if it does not say. Otherwise `text` gets a sentence that starts with the
 * server's name and lacks its full stop. */
enum { LINK_REASON_SIZE = 528 };
bool link_ask_reason(const struct link *link, int cause, char text[LINK_REASON_SIZE]);

/* For a move: makes a link like `from` to a worker that another server has admitted, and opens its first `count` lanes.
 * Logs a failure. */
struct move_target;
int link_follow(const struct link *from, const struct move_target *target, unsigned count, struct lane **lanes,
                struct link **out);

/* Writes an invitation with which the process's worker on the server with the index `guest` can open `count` lanes to
 * this link's worker; see link/direct.h. Those of one link must be used in the order in which they were written. */
struct direct_invitation;
void link_invite(struct link *link, unsigned guest, unsigned count, struct direct_invitation *out);

/* Writes a pass with which any process's worker can open the lanes of an NCCL connection of this link's worker. */
struct direct_pass;
void link_write_pass(const struct link *link, uint32_t connection, struct direct_pass *out);

/* Whether its lease came from a folder, as a pod's does. The server then makes no connections for its worker. */
bool link_is_for_pod(const struct link *link);

bool link_is_lost(const struct link *link);

/* Whether the link's lease is now at another server. It may take 5 seconds. */
bool link_lease_has_moved(const struct link *link);

/* Says goodbye, and makes all calls on its lanes fail. Unlike with link_destroy, other threads may be using them. */
void link_retire(struct link *link);

/* For the child of a fork: closes its copies of the descriptors, silently and async-signal-safely. */
void link_abandon(struct link *link);

/* Says goodbye to the worker. A process that calls exit does that for the links that it still has. */
void link_destroy(struct link *link);

/* ---- The worker's end */

struct link_listener;

/* With its client, the server sends a worker a file in which to account for what it uses. The link only carries it. */
struct link_accounting {
    /* Runs once, before there is a lane. `fd` stays the link's. Returns where the lanes count their bytes, or null with
     * errno set. */
    const struct lane_counters *(*attach)(int fd, unsigned slot);
    /* Runs on the link's own thread when the server has gone and the worker goes on without it. */
    void (*on_server_lost)(void);
};

/* Blocks until the server assigns a client. A worker may load its driver before it calls this. */
int link_listener_open(int control_fd, const struct link_accounting *accounting, struct link_grant *grant,
                       struct link_listener **out);

/* Blocks until the client has opened another lane. One thread at a time. The listener owns the lane. Fails once no more
 * can come, since the client has gone. */
int link_listener_accept(struct link_listener *port, unsigned *index, struct lane **out);

/* `start` runs on the link's own thread when the server begins a move, and takes over the channel; see link/move.h. */
void link_listener_on_move(struct link_listener *port, void (*start)(int channel));

/* `take` gets each direct lane that another of the process's workers opens, on a thread that lasts for that call. */
void link_listener_on_direct(struct link_listener *port, void (*take)(unsigned peer, struct lane *lane));

/* The same for the lanes of NCCL's connections. `expects` runs first, on the link's own thread, and may refuse one. */
struct link_network_hooks {
    bool (*expects)(uint32_t connection);
    void (*take)(uint32_t connection, struct lane *lane);
};
void link_listener_on_network(struct link_listener *port, const struct link_network_hooks *hooks);

/* Has the server connect as the invitation says, and goes on as direct_join does. The caller owns the lanes. */
struct direct_outcome;
bool link_listener_join(struct link_listener *port, const struct direct_invitation *invitation, struct lane **lanes,
                        struct direct_outcome *outcome);

/* Blocks until the server has answered. Fails while there is no server, or if it is silent for some seconds. One thread
 * at a time. */
int link_listener_list_processes(struct link_listener *port, struct process_question *question,
                                 struct process_answer *answer);
