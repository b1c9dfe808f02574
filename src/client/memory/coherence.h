/* Decides which host memory the device can see, and keeps that memory mirrored. Pinned memory starts staged: only
 * copies move its bytes. It is promoted once its address is seen on its way to the device. */
#pragma once

#include "client/state/range.h"

/* Promotes what waits for it, and sees to it that work submitted next finds the host's writes. */
CUresult coherence_prepare(void);

/* The same for work that has been submitted already, and that waits for bytes in which an address was found. */
void coherence_catch_up(void);

/* Promotes the pinned memory at `address` now. */
CUresult coherence_expose(uint64_t address);

/* Makes pinned memory that is not shared staged again, once the device is done with it. */
void coherence_withdraw(struct span span);

/* Has the worker pin the block of pinned memory at `address`, and never mirrors that from then on. The worker's copy
 * starts as zeros, unless this call finds the pages to be the same at both ends and sets `is_shared`. */
CUresult coherence_detach(struct remote *remote, uint64_t address, bool *is_shared);

/* Starts to mirror managed memory, which is then in the table. */
CUresult coherence_manage(struct range range);

/* For a range that has left the table, once the device is done with it. */
void coherence_end(const struct range *range);

/* Mirrors pageable memory for a graph's copies, until no graph is left. */
CUresult coherence_borrow(struct span span);
void coherence_return_borrowed(void);

/* Whether running work may be waiting for the host to write to memory. */
bool coherence_may_gate(void);
