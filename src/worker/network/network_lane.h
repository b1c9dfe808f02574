/* The worker's end of the network lane, on which a client drives NCCL's connections. It has two threads. The one that
 * reads never sends, so the client can always send. The other polls for what kernels write. */
#pragma once

#include "link/direct.h"
#include "link/link.h"

/* Takes the lanes that other ranks' workers open. Call it before the client's lanes are accepted. */
void network_lane_init(struct link_listener *listener);

int network_lane_start(struct lane *lane);

/* Opens the lanes of a sending connection. It blocks. `outcome` says if it has failed. */
bool network_lane_join(uint32_t number, const struct direct_invitation *invitation, struct direct_outcome *outcome);

/* Blocks until this many frames of flags have been stored. */
void network_lane_await_flags(uint64_t count);
