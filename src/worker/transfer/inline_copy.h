/* Small copies, whose bytes travel on the command lane. Each has a buffer in pinned memory, with a flag that its stream
 * sets after the copy, so that finding the finished ones takes no call to the driver. */
#pragma once

#include "worker/core/job.h"

/* Queue a copy in the call's stream. Some thread must call inline_copy_sweep afterwards, until it is no longer
 * pending. `guess` may be null. */
CUresult inline_copy_upload(const struct job *job, const yd_box *box, const void *bytes, const yd_guess *guess,
                            CUstream stream);
CUresult inline_copy_download(const struct job *job, const yd_box *box, uint64_t transfer, CUstream stream);

/* Queues the guard of a bulk copy (see ring.h), which is kept and swept as a copy of no bytes. */
struct guard;
CUresult inline_copy_guard(const struct job *job, yd_guess guess, CUstream stream, struct guard **guard);

/* Puts the downloads that are done in the outbox, and returns whether any copy was done. */
bool inline_copy_sweep(void);
bool inline_copy_is_pending(void);

/* Pins memory ahead of the first copy. */
void inline_copy_warm(CUcontext context);

/* See transfer_cancel and transfer_drop_context. */
void inline_copy_cancel(CUcontext context);
void inline_copy_drop_context(CUcontext context);
