/* How long each tenant's kernels take on this server's devices, for the jobs that roam. The ledger keeps a mean for
 * each kernel and size, in which recent launches count most. A row in JSON is [kernel, size, launches, threads,
 * seconds], where the last two are means. Both answers come to `done` as those of ledger_answers.h do. */
#pragma once

#include "server/usage/metering.h"

/* Says what a lease has done since the last such answer, and adds its kernels to the ledger. From the first on, its
 * workers time them. */
struct recorder_job *answer_with_progress(struct metering *metering, struct lease *lease,
                                          void (*done)(void *context, char *text), void *context);

/* Says what one of the devices draws, and what the ledger has on the tenant's `kernels`, an array that it copies. It
 * takes the device with the fewest leases, of that `model` unless that is null or it has none. */
struct recorder_job *answer_with_kernel_times(struct metering *metering, const char *tenant, const char *model,
                                              const json_t *kernels, void (*done)(void *context, char *text),
                                              void *context);
