/* Times the kernels of a lease that roams, and counts them in its account. */
#pragma once

#include "worker/core/job.h"

/* Only the dispatcher may call these two, around the driver's launch of the job's kernel. The second follows only if
 * the first returns true. */
bool meter_begin(const struct job *job, const CUlaunchConfig *config);
void meter_end(const struct job *job, const CUlaunchConfig *config, CUresult result);
