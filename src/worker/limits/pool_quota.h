/* Stream-ordered pools and the memory of graphs. The driver grows and shrinks these by itself, so the lease is charged
 * what it says that they have reserved. */
#pragma once

#include "wire/call.h"

/* Sets each charge to what the driver has reserved now. Call it after allocations, and after waits, in which pools give
 * memory back. */
void pool_quota_update(void);

/* Has the driver give back what is reserved and unused, as it does when the device is full. Returns whether it did. */
bool pool_quota_reclaim(void);

/* Notes a graph node that allocates. Fails if the lease could never hold it. */
CUresult pool_quota_note_node(CUdevice device, size_t size);

/* Whether any graph has a node that allocates. */
bool pool_quota_has_graphs(void);

/* Charges what graphs have reserved. If that is beyond the lease's limit, trims all reserves and returns false. */
bool pool_quota_check_graphs(void);

/* Starts to follow a pool that has just been created. */
void pool_quota_add(CUmemoryPool pool, unsigned device);

/* Calls cuMemPoolDestroy, under the lock that keeps other threads from asking about the pool meanwhile. Allocations
 * that outlive the pool stay charged. */
CUresult pool_quota_destroy(CUmemoryPool pool);

/* Call it before allocating from `pool` or, if that is null, from the current pool of the stream's device. Fails if
 * the lease has no room. An allocation in a capturing stream only adds a node, and is not charged yet. */
CUresult pool_quota_charge(size_t size, CUmemoryPool pool, CUcontext context, CUstream stream);
