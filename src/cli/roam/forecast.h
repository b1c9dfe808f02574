/* Turns servers' answers about a roaming job into the inputs of pool/roaming.h. server/usage/kernel_times.h has the
 * rows. `progress` answers "roam", and `times` answers "kernels" at a server with the other kind of device. */
#pragma once

#include "pool/roaming.h"

#include <jansson.h>

/* Adds the kernels of `progress` to an array that has each once. The oldest make room beyond ROAMING_MOST_KERNELS. */
void forecast_list_kernels(const json_t *progress, json_t *kernels);

/* `own_leases` is how many of the device's leases are the job's. Returns false if its power is unknown. */
bool forecast_power(const json_t *answer, unsigned own_leases, struct device_power *out);

/* Fills in the stretch's kernels. Doubt favours the GPU: a kernel with no history there is taken to cost nothing, and
 * one with none on the CPU device makes the stretch unknown. */
void forecast_kernels(const json_t *progress, const json_t *times, bool is_away, struct stretch *stretch);
