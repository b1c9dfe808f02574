/* Delays the lease's launches while the server holds it back. Only the dispatcher may call these functions, except
 * throttle_drop_context. */
#pragma once

#include "worker/core/job.h"

/* Call the first before a metered call; it may wait for the lease's turn. Call the second after the call, if that
 * succeeded. */
void throttle_begin(const struct job *job);
void throttle_end(void);

void throttle_drop_context(CUcontext context);
