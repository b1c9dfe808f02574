/* Recognises the pinned memory of a connection from the buffers that NCCL registers.
 *
 * NCCL tells a plug-in of its buffers but not of its flags, the two pages of mirror/flags.h. From release 2.19 on, the
 * thread that has made a connection then allocates one block of pinned memory, and registers the buffers of its
 * protocols in the order LL, LL128, plain.
 *
 *   a connection for       has this block                and with NCCL_ALLOC_P2P_NET_LL_BUFFERS, at its
 *                                                        sender          receiver
 *   collectives            LL | LL128 | plain | flags    the same        unused | LL128 | plain | flags | LL
 *   sends and receives     flags                         LL | flags      flags | LL
 *
 * Those for sends and receives share a plain buffer, in another block. Any other layout is refused. */
#pragma once

#include "mirror/stamps.h"

struct layout {
    struct span block;
    uint64_t flags;   /* their address, once there is a buffer */
    struct span room; /* the part of the block that further buffers must fill */
    unsigned count;   /* of the buffers */
};

/* Returns false if the buffer does not fit. */
bool layout_add(struct layout *layout, struct span buffer, enum stamp_kind *kind);

static inline bool layout_is_complete(const struct layout *layout)
{
    return layout->count && !layout->room.size;
}
