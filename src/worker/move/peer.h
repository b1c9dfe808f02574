/* What the worker that a process leaves, the source, says to the one that it goes to, the target. Both serve the same
 * tenant, and speak the same protocol version. The target answers where a type says so, with PEER_ANSWER. If it cannot
 * go on, it sends PEER_REFUSAL and ends. */
#pragma once

#include "base/buffer.h"
#include "link/core/lane.h"

enum peer_type {
    PEER_KEY,     /* the digests' key */
    PEER_IMAGE,   /* the bundle for the next call */
    PEER_CALL,    /* a replay_record to replay */
    PEER_DEVICES, /* a device_kind for each. Answered with nothing, once all before it is done. */
    PEER_KERNELS, /* only for a target that is away; see kernels.h */
    PEER_EXTENTS, /* answered with the digests of their blocks */
    PEER_BYTES,   /* subject: the index of an extent; address: where in it */
    PEER_ARRAY,   /* subject: the index of an array's level */
    PEER_STATE,   /* see handover.h. Answered with nothing; the target then serves the client. */
    PEER_ANSWER,
    PEER_REFUSAL, /* why, as text */
    /* See heap.h. The subject of each is a context's handle. */
    PEER_HEAP_PROBE, /* the most blocks to take; address: where the heap should lie. Answered with a heap_probe. */
    PEER_HEAP_PLACE, /* answered with a heap_place */
    PEER_HEAP_BYTES, /* address: where in that place. Without bytes, it stands for HEAP_PIECE zeros. */
};

/* `size` bytes follow. */
struct peer_header {
    uint64_t type, subject, address, size;
};

int peer_send(struct lane *lane, struct peer_header header, const void *bytes);

/* Replaces the buffer's bytes with those that follow a header. */
int peer_receive_body(struct lane *lane, const struct peer_header *header, struct buffer *body);

/* What a program may have relied on in choosing its code and its grids. */
struct device_kind {
    char name[256];
    int major, minor, processors, driver_version;
};

/* Those that the program sees: the worker's own, unless it stands in for others. */
void peer_list_devices(struct buffer *kinds);

/* For a worker that is away. The process can then go back only to such a device. */
void peer_stand_in_for(const struct device_kind *home);
