/* Charges the client's memory to its lease, and keeps each charge for as long as the driver keeps the memory. */
#pragma once

#include "base/spans.h"
#include "worker/core/job.h"

/* Attached to a job, a charge passes to the object that the call creates, and is released when that ends. */
struct charge {
    struct attachment attachment;
    unsigned device; /* or ACCOUNT_HOST */
    uint64_t bytes;
    atomic_uint references;
    bool is_swappable; /* see account/swap.h */
    uint64_t spilled;  /* beside `bytes`; see account/spill.h */
};

/* Call it before allocating. Returns null if the lease has no room, even after its pools have been trimmed. */
struct charge *quota_charge(unsigned device, uint64_t bytes);
struct charge *quota_charge_swappable(uint64_t bytes);
void quota_release(struct charge *charge);

/* A charge for bytes that the account has been charged already. Returns null for lack of host memory. */
struct charge *quota_adopt(unsigned device, uint64_t bytes);

/* The job holds the charge, and passes it to the object that the call creates, if any. */
CUresult quota_charge_job(struct job *job, unsigned device, uint64_t bytes);

/* The device that memory at this location is charged to, or ACCOUNT_HOST. */
unsigned quota_device_of(const CUmemLocation *location);

/* Ties a reference to the charge to a range of addresses, until quota_take removes it or `context`, if not null,
 * ends. */
void quota_hold(struct span span, struct charge *charge, CUcontext context);

/* Removes the lowest range that quota_hold has tied within `span`, and returns its charge, whose reference the caller
 * now owns. `span` and `context` become that range's. Returns null if there is none. */
struct charge *quota_take(struct span *span, CUcontext *context);

/* Releases every charge that quota_hold has tied to an address of the span. */
void quota_release_range(struct span span);

/* Release the charges of a context that has ended. Memory allocated in a green context outlives it, and ends with the
 * primary context of its device. */
void quota_end_context(CUcontext context, bool green);
void quota_end_primary(CUdevice device);
