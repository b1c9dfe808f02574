/* Executes a job that has been read: what comes before and after every call's handler. */
#pragma once

#include "worker/core/job.h"

/* Enters the caller's context and runs the handler or, if the job was deferred, the rest that the handler left. */
CUresult execute_run(struct job *job);

/* Records the handles that the call has created or destroyed, replies, and frees what the job holds. */
void execute_finish(struct job *job, CUresult result);
