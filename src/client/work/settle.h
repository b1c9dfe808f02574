/* The shortcut `uploads`: a wait is answered in the client if all that it waits for is uploads whose bytes the client
 * has taken. The wait is not dropped. It is posted, as ydSettle, and the worker makes it before any later call that
 * could see those bytes, whichever thread and stream that call is for.
 *
 * Why it is exact. A program can learn that the bytes have yet to arrive only through something that reads them, or
 * through something else that the wait would have covered.
 *
 * - Host memory. The sources have been read for good, and the targets are device memory that the host cannot address.
 * - Other streams and events. All other work of the process is known to be done, so no kernel, host function or
 *   recording is under way. Later work travels behind the ydSettle. Work on another server reaches this one's memory
 *   only through calls to this one's worker.
 * - Other processes. A process that has ever shared device memory takes no part. A later call that shares some travels
 *   behind the ydSettle too.
 * - Errors. No kernel is unfinished, so none can fault. An upload counts only if its target is known to be writable. An
 *   error that has been reported already is returned as by any wait. What remains is a failure of the worker itself,
 *   which the next wait reports, as for any posted call.
 *
 * Nothing can hold such uploads in their stream, so the worker's wait ends without any further call. */
#pragma once

#include "client/work/copy_plan.h"

/* Notes that the calling thread's last work was this upload, and that its source will not be read again. */
void settle_note_upload(const struct plan *plan);

/* Returns true if a wait for the stream, which no capture concerns, has been answered. */
bool settle_stream(struct stream *stream);
