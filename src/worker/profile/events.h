/* Times work with an event before it and one behind it. That needs nothing but the driver, but each time includes the
 * gap between two entries of the stream, and a graph is timed as a whole. */
#pragma once

#include "profile/record.h"
#include "worker/core/job.h"

/* Only the dispatcher may call these two, around the call that gives the work. The second follows only if the first
 * returns true. `work` has all but its times, and is null if the call failed. A gathering hands it to `take` with them.
 */
bool events_begin(CUcontext context, CUstream stream);
void events_end(CUstream stream, const struct work_record *work, void (*take)(const struct work_record *work));

/* Hands on the records of the work that has finished. With `last`, the rest is given up. */
void events_gather(bool last);

void events_drop_context(CUcontext context);
