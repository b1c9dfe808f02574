/* The blocks of copies between this worker and its process's other workers, its *peers*, and what it owes each peer.
 * Nothing here sends or receives; direct_lanes.h does.
 *
 * The target asks for a block once its ring has a slot for it, the source sends it once its stream has filled one, and
 * the target confirms it. So whatever arrives can be taken at once, and a stream that is held holds no other copy. The
 * source keeps a block until it is confirmed, and every frame may come twice or by any route. After frames may have
 * been lost, it is enough that both ends repeat what has had no answer.
 *
 * A peer is named by its server's index. Any thread may call these functions. */
#pragma once

#include "worker/transfer/ring.h"

struct direct_block;

/* Takes over a block that is ready in its ring, and returns it there once it has moved. */
void direct_blocks_add(const struct bulk_block *taken);

/* ---- Sending */

/* A frame that is owed. `block` is null unless the frame has `bytes`, and then goes to direct_blocks_end_sending. */
struct direct_output {
    struct frame frame;
    const void *bytes;
    struct direct_block *block;
};

/* Returns false if the peer is owed nothing. */
bool direct_blocks_next(unsigned peer, struct direct_output *out);
void direct_blocks_end_sending(struct direct_block *block);

/* Calls `wake` whenever a peer may be owed more, with no lock of this module held. Set it before any other call. */
void direct_blocks_on_output(void (*wake)(unsigned peer));

/* ---- Receiving */

/* Takes a peer's frame, and returns false if it is malformed. Its bytes, if it has any, are to be put at `*bytes`, and
 * `*block` then goes to direct_blocks_end_receiving. If that is null, they are to be dropped. */
bool direct_blocks_hear(unsigned peer, const struct frame *frame, struct direct_block **block, void **bytes);
void direct_blocks_end_receiving(struct direct_block *block, bool is_complete);

/* The same for a frame whose bytes follow it in memory, `size` in all. */
bool direct_blocks_hear_whole(unsigned peer, const void *whole, size_t size);

/* ---- Failures */

/* Owes the peer again all that it has not answered. */
void direct_blocks_repeat(unsigned peer);

/* For a copy that has failed at either end: lets its blocks pass, present and to come. A target's are zeros. */
void direct_blocks_abandon(uint64_t copy);
