/* The lease's ceiling on pinned memory. Such memory reaches the server only once the device may see its address, which
 * is often in a launch that cannot report an error. So it is charged when the program allocates or registers it. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

/* Whether the lease has a ceiling. Without one, nothing needs to be charged in advance. */
bool pinned_is_limited(void);

CUresult pinned_charge(struct span span);

/* Ends the charge that begins at the address. While the memory is mirrored, the charge is the mirror's and stays. */
void pinned_refund(uint64_t address);

/* For a range that is about to be mirrored: takes over the charge for exactly this range, or else makes a new one.
 * Returns false if the lease has no room. pinned_release undoes it. */
bool pinned_acquire(struct span span);
void pinned_release(struct span span);
