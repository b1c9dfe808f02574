/* Carries the frames of direct_blocks.h between this worker and its peers: on the direct lanes while there are any, and
 * otherwise through the client. So a copy outlasts its lanes. Whenever a lane ends the client is told, and it has both
 * workers repeat what may have been lost. */
#pragma once

#include "link/direct.h"
#include "link/link.h"

/* Takes the lanes that peers open. Call it before the client's lanes are accepted. */
void direct_lanes_init(struct link_listener *listener);

/* Starts the threads that take blocks from the rings and that speak to the client, unless they run already. */
void direct_lanes_start(void);

/* Opens lanes to the peer that the invitation is from. It blocks. `outcome` says if it has failed. */
void direct_lanes_join(unsigned peer, const struct direct_invitation *invitation, struct direct_outcome *outcome);

/* Between these two nothing is said to the client and no block is taken from a lane, as a move's standstill demands.
 * One thread calls both. */
void direct_lanes_fall_silent(void);
void direct_lanes_end_silence(void);
