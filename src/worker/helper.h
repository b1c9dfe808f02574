/* Helper threads run the jobs that may wait inside the driver, so that the dispatcher stays free for the next call. */
#pragma once

#include "worker/core/job.h"

/* Copies the frame, reads its handles at once, and leaves the whole call to a helper. */
void helper_run_frame(const struct frame *frame);

/* Copies a job whose handler has returned JOB_DEFERRED, and leaves its rest to a helper. */
void helper_run_deferred(const struct job *job);

/* Whether no call is with a helper. */
bool helper_is_idle(void);
