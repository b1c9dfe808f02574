/* The calls that the dispatcher has put off: work for a stream that is full (see depth.h), work that the server holds
 * back (see limits/throttle.h), and whatever must follow such work (see claims.h). All other calls go on meanwhile, as
 * other threads' calls do while the driver blocks one. The client is told of a stream with a long backlog, and then
 * makes the threads that add to it wait. Only the dispatcher may call these functions. */
#pragma once

#include "worker/core/job.h"

/* A call whose turn has come: a frame that has yet to be read, or else the rest of a paused job. */
struct backlog_call {
    struct frame *frame;
    struct job *rest;
};

/* While this is false, nothing else here need be called but backlog_pause and, under a hold, backlog_take. */
bool backlog_is_active(void);

/* Whether the backlog is so large that no more calls should be read. A client that heeds what it is told stays below
 * that. */
bool backlog_is_overflowing(void);

/* Returns false if the call can run now. Otherwise it has been copied or, if it is a query, answered. */
bool backlog_take(struct frame *frame);

/* Keeps a copy of a job that has returned JOB_PAUSED. No reply is sent for the rest. */
void backlog_pause(const struct job *job);

/* Finds a call that can run now, or returns false. Run it, and then call backlog_finish. */
bool backlog_next(struct backlog_call *call);
void backlog_finish(void);
