/* Meters the lease's time on its devices, and delays its launches while the server holds it back. Only the dispatcher
 * may call these functions, except throttle_drop_context: it alone can query a stream with no risk that a capture
 * begins meanwhile, which the query would invalidate. */
#pragma once

#include "worker/core/job.h"

/* Call the first before a metered call; it may wait for the lease's turn. Call the second after the call, if that
 * succeeded. */
void throttle_begin(const struct job *job);
void throttle_end(void);

/* Stops metering the streams that have finished, and returns whether any still has work. Unless `now` is set, it does
 * not ask the driver again within 250 us. */
bool throttle_poll(bool now);

/* Call it before the stream is destroyed. Its unfinished work still counts, and is followed through an event. */
void throttle_forget_stream(CUcontext context, CUstream stream);

void throttle_drop_context(CUcontext context);
