/* What a server, its worker and the worker's client tell each other to move a process. docs/protocol.md describes it.
 *
 * The server has the target admit a worker, and connects to that worker's peer lane, since workers have no network. It
 * gives its own worker a channel. The worker greets it with a report, and gets a move_target with that connection. It
 * answers this and each later order with reports, the last of which has an outcome. Closing the channel cancels the
 * move. */
#pragma once

#include "link/admission.h"
#include "wire/frame.h"

/* A worker that another server has admitted. */
struct move_target {
    char server[sizeof(struct net_name){0}.text + 6]; /* padded so that the size is a multiple of 8 */
    struct admission_reply reply;
    uint32_t is_away; /* it has the CPU device in place of the process's GPU; see wire/roaming.h */
};

static_assert(sizeof(struct move_target) % FRAME_ALIGNMENT == 0, "it is sent as a frame with no padding");

enum move_step {
    MOVE_COPY,   /* a round while the program runs */
    MOVE_HOLD,   /* bring about a standstill, which lasts until the next order but MOVE_FINISH */
    MOVE_GO_ON,  /* end it, since another process could not be held */
    MOVE_FINISH, /* the last round */
    MOVE_COMMIT,
};

struct move_order {
    uint64_t step;
    int64_t patience_us; /* how long the program may be held to bring about a standstill */
};

enum move_outcome { MOVE_GOING_ON, MOVE_DONE, MOVE_BUSY, MOVE_FAILED };

struct move_report {
    uint16_t outcome;
    uint16_t server_index;  /* as in admission_request; only in the greeting */
    uint32_t is_holding;    /* the program is at a standstill */
    int64_t still_since_us; /* when that began, on the machine's monotonic clock */
    uint64_t bytes;         /* that were sent for this order */
    char reason[200];       /* for MOVE_FAILED: a clause, in which "it" is the process */
};

/* For the server: returns a connection to the admitted worker's peer lane. */
int move_connect_peer(const struct admission *admission);

/* For the source's worker: makes the lane. It takes over `fd`. */
int move_secure_peer(int fd, const struct move_target *target, struct lane **out);

/* Sends a frame with no body. */
int move_signal(struct lane *lane, unsigned type, uint64_t subject, uint64_t detail);
