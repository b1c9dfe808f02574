/* Keeps little work queued on a device that other leases want, and tells the backlog which work to put off while the
 * server holds the lease back. Only the dispatcher may call these functions, except throttle_drop_context. */
#pragma once

#include "worker/core/job.h"

/* Whether the lease is held on any device. */
bool throttle_is_holding(void);

/* Whether a metered call for a stream, or with null for the legacy stream, of this context must be put off. */
bool throttle_keeps(CUcontext context, CUstream stream);

/* Returns whether a hold under which calls were put off has ended since the last call. */
bool throttle_poll(void);

/* Call the first before a metered call; it may wait for earlier work. Call the second after the call, if that
 * succeeded. */
void throttle_begin(const struct job *job);
void throttle_end(void);

void throttle_drop_context(CUcontext context);
