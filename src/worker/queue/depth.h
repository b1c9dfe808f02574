/* Counts the entries that each stream has in the driver's queue. That queue holds about a thousand, and a call that
 * finds it full blocks its thread. The dispatcher serves all of the client's threads, so it must never be that one: it
 * takes a stream for full a little before the driver does. An event behind every so many entries shows how far the
 * stream has come. Only the dispatcher may call these functions, except depth_drop_context. */
#pragma once

#include "worker/core/job.h"

/* The state of a stream that the job is creating, for its attachment. Null for lack of memory. */
struct attachment *depth_create(unsigned stream_flags);

/* Counts the entries of a call that has given its stream work. */
void depth_add(const struct job *job);

/* `stream` is a stream or, for its legacy stream, a context, and may be null. */
bool depth_is_full(const struct object *stream);

/* Whether the stream synchronises with the legacy stream. */
bool depth_is_blocking(const struct object *stream);

bool depth_any_full(void);

/* Returns whether any full stream has gained room since the last call. It asks the driver at most every 50 us. */
bool depth_poll(void);

void depth_drop_context(CUcontext context);
