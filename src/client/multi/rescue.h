/* What the client does for direct copies when something goes wrong. It carries their frames while two workers have no
 * lanes, has the workers repeat what may have been lost, and frees one end of a copy whose other end has failed.
 * worker/transfer/direct_blocks.h has the workers' side. */
#pragma once

#include "client/state/remote.h"
#include "wire/frame.h"

/* Lets both ends' streams pass the copy. Whatever error it has caused must have been noted by now. */
void rescue_abandon(uint64_t copy);

/* Call it once a new worker has taken the remote's place, and the side lane is free. */
void rescue_after_move(struct remote *remote);

/* The handlers of MESSAGE_FORWARD, MESSAGE_LANE_LOST and MESSAGE_COPY_FAILED. */
bool rescue_forward(struct remote *remote, const struct frame *frame);
bool rescue_lost_lane(struct remote *remote, const struct frame *frame);
bool rescue_failed_copy(struct remote *remote, const struct frame *frame);
