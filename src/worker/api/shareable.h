/* Passes the driver's descriptors from one worker of a tenant to another. References are sealed. */
#pragma once

#include "worker/core/job.h"
#include "worker/limits/quota.h"

/* Offers the descriptors to other workers, and holds the charge, if any, meanwhile. They are closed on failure, or when
 * the export ends. In a replay, `ref` is an input. */
CUresult shareable_publish(const struct job *job, const int *fds, unsigned count, struct charge *charge,
                           yd_export_ref *ref);

/* Receives up to `most` descriptors of an export, and returns how many. */
unsigned shareable_fetch(const struct job *job, const yd_export_ref *ref, int *fds, unsigned most);

/* Whether this worker has made the export. */
bool shareable_is_own(const yd_export_ref *ref);
