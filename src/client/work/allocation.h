/* Keeps the table of ranges in step with the memory that the driver allocates and frees. */
#pragma once

#include "client/state/range.h"

/* A range of the current context's device. */
struct range allocation_range(enum range_kind kind, struct span span);

/* Enters what an allocating call has just returned in the table, as memory of the current context's device. Returns
 * `result`. */
CUresult allocation_note(enum range_kind kind, const CUdeviceptr *address, size_t size, CUresult result);

/* Forgets all that ends with a context, a module or a library. The device must be done with it. */
void allocation_drop_owned(const void *owner);

/* Call it before an allocation or a free that the client serves without the driver. If a capture forbids the call, this
 * makes a real allocation, so that the driver invalidates the captures, and returns the driver's error. */
CUresult allocation_check_capture(void);

/* Takes the range at the address out of the table, if its kind is in the set `kinds`, and has the driver free it. */
CUresult allocation_give_back(CUdeviceptr address, unsigned kinds, CUresult (*call)(CUdeviceptr address));

/* The wait that comes before memory of an arena is freed: for its context, and for the current one if that is on the
 * same device. */
CUresult allocation_await_users(const struct range *range);
