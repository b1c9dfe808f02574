/* Charges the client's memory to its lease, and keeps each charge for as long as the driver keeps the memory. */
#pragma once

#include "base/spans.h"
#include "worker/core/object.h"

/* Attached to a job, a charge passes to the object that the call creates, and is released when that ends. */
struct charge {
    struct attachment attachment;
    unsigned device; /* or ACCOUNT_HOST */
    uint64_t bytes;
    atomic_uint references;
};

/* Call it before allocating. Returns null if the lease has no room, even after its pools have been trimmed. */
struct charge *quota_charge(unsigned device, uint64_t bytes);
void quota_release(struct charge *charge);

/* Ties a reference to the charge to a range of addresses, until quota_take removes it or `context`, if not null,
 * ends. */
void quota_hold(struct span span, struct charge *charge, CUcontext context);

/* Removes the lowest range that quota_hold has tied within `span`, and returns its charge, whose reference the caller
 * now owns. `span` and `context` become that range's. Returns null if there is none. */
struct charge *quota_take(struct span *span, CUcontext *context);

/* Release the charges of a context that has ended. Memory allocated in a green context outlives it, and ends with the
 * primary context of its device. */
void quota_end_context(CUcontext context, bool green);
void quota_end_primary(CUdevice device);
