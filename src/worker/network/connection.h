/* The worker's ends of NCCL's connections; see wire/network.h. Each lane of a connection has a thread, which moves
 * messages between the lane and pinned memory. Nothing here calls the driver, since a kernel is waiting for it.
 *
 * The receiver asks for each message, so a lane is always read, and one that is not can be given up in seconds. */
#pragma once

#include "base/spans.h"
#include "link/core/lane.h"
#include "wire/network.h"

/* `tell` sends a frame with no bytes to the client. It is called with no lock held, and may block. */
void connections_init(void (*tell)(struct frame frame));

/* These return 0 or a negative errno. */
int connection_open(uint32_t number, bool sends);

/* `use` is as for ydAttachMemory. The memory must stay mapped until connections_drop_memory. */
int connection_attach(uint32_t number, struct span span, unsigned use);

/* Whether a lane that claims to be for this connection is worth a handshake. Only a few are. */
bool connection_expects_lane(uint32_t number);

/* Takes over the lane. */
void connection_add_lane(uint32_t number, struct lane *lane);

void connection_close(uint32_t number);

/* Breaks the connections that use any of this memory, and waits until no thread does. */
void connections_drop_memory(struct span span);

/* Takes in a frame of the network lane, and never waits for the client. Returns false if it is malformed. */
bool connections_hear(const struct frame *frame);

/* Appends frames with the flags and stamps that kernels have written since the last call. */
void connections_scan(struct buffer *frames);

/* Sleeps until the next scan is due. Scans have found nothing since `since_us`. */
void connections_rest(int64_t since_us);
