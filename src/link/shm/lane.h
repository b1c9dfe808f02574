/* The lane between two processes of one machine: a ring of shared memory each way. */
#pragma once

#include "link/core/lane.h"

/* Both take over `socket`, a socket lane over a local socket whose peer is authenticated, even if they fail. The
 * worker offers the memory and the client generation it. */
int shm_lane_offer(struct lane *socket, struct lane **out);
int shm_lane_join(struct lane *socket, int64_t deadline, struct lane **out);

/* After the rings, the lane's file has a sparse area that both ends map as shared pinned memory. Returns the file's
 * descriptor, which the lane owns, or -1 for another kind of lane. */
#define SHM_PINNED_OFFSET (4L << 20)
#define SHM_PINNED_SIZE (1L << 40)
int shm_lane_file(const struct lane *lane);
