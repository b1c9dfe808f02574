/* The lane that outlasts its TCP connections. It keeps what it has sent until the other end has read it, so that a new
 * connection can go on from the very byte at which the last one stopped. Nothing is added to the stream itself.
 *
 * While a lane has no connection its calls just wait. Its group's monitor thread notices that, and gives it another. */
#pragma once

#include "link/core/lane.h"

struct tcp_lane;

/* How a lane calls its group. Both functions run on the threads that use the lane, with none of its locks held. */
struct tcp_lane_owner {
    /* The other end should be told how many bytes have been read. */
    void (*acknowledge)(void *context, unsigned index, uint64_t received);
    /* The lane has been shut down, or has failed in a way that no connection mends. */
    void (*end)(void *context, int error);
    void *context;
};

/* Returns a lane with no connection, or null. It is the owner's: lane_destroy and lane_abandon do nothing to it. */
struct tcp_lane *tcp_lane_create(struct tcp_lane_owner owner, unsigned index);
void tcp_lane_free(struct tcp_lane *self);
void tcp_lane_abandon(struct tcp_lane *self);

struct lane *tcp_lane_base(struct tcp_lane *self);

/* Negative while there is no connection. */
int tcp_lane_fd(const struct tcp_lane *self);

uint64_t tcp_lane_received(const struct tcp_lane *self);

/* Resets the connection, if there is one. The count of bytes received then stands still. */
void tcp_lane_disconnect(struct tcp_lane *self);

/* Takes over `fd`, even if it fails. `delivered` is the other end's count of bytes received. */
int tcp_lane_connect(struct tcp_lane *self, int fd, uint64_t delivered);

void tcp_lane_note_delivered(struct tcp_lane *self, uint64_t delivered);

/* Whether bytes still have to be sent again. tcp_lane_catch_up sends as many as it can without blocking. */
bool tcp_lane_is_behind(const struct tcp_lane *self);
void tcp_lane_catch_up(struct tcp_lane *self);

/* No other connection will come. What has arrived can still be read. */
void tcp_lane_finish(struct tcp_lane *self);

/* Closes the connection in good order, and makes every call fail with `error`. Safe from any thread. */
void tcp_lane_fail(struct tcp_lane *self, int error);
