/* Finds the servers that may have room for a request, without asking each. It is a binary tree over the servers, whose
 * every node holds the least that is taken of any device beneath it. The least memory and the least share may be those
 * of different devices, so the index can say yes wrongly, but never no. */
#pragma once

#include "server/lease/fit.h"

struct least_taken {
    uint64_t reserved;
    uint64_t reserved_unsaturated; /* among the devices that have time to spare */
    unsigned share, leases;
};

struct room_index {
    uint64_t gpu_memory;
    unsigned leaves; /* a power of two. Node n has the children 2n and 2n + 1, and server s is node `leaves` + s. */
    struct least_taken *nodes;
};

struct room_query {
    const struct lease_request *request;
    bool unsaturated; /* only a device with time to spare will do */
};

/* No server has room until it is set. Returns false if memory is short. */
bool room_index_init(struct room_index *index, unsigned servers, uint64_t gpu_memory);
void room_index_fini(struct room_index *index);

/* Records what is taken of each of a server's devices. */
void room_index_set(struct room_index *index, unsigned server, const struct occupancy *devices, unsigned count);

bool room_index_admits(const struct room_index *index, unsigned server, struct room_query query);

/* Returns the first server from `first` on that may have room, or UINT_MAX. */
unsigned room_index_next(const struct room_index *index, unsigned first, struct room_query query);
