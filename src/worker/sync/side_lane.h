/* Reads the side lane, which carries what must not queue behind calls: returns of host functions, updates of mirrored
 * memory, and gates. It has a thread, but a thread that waits for one of these reads the lane itself, to save a
 * hand-off. */
#pragma once

#include "link/link.h"

int side_lane_start(struct lane *lane);

/* Blocks until the client has run the host function with this ticket. */
void side_lane_await_return(uint32_t ticket);

/* Blocks until this many updates of mirrored memory have been applied. */
void side_lane_await_updates(uint64_t count);

/* The client opens it at the end of cuInit. */
bool side_lane_is_open(void);

/* Whether all has been taken in up to the SIDE_PAUSE of this attempt. */
bool side_lane_is_paused(uint64_t attempt);

/* For a move: the count of updates, and where the next worker goes on from. */
uint64_t side_lane_updates(void);
void side_lane_take_over(uint64_t earlier_updates);
