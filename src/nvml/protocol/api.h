/* NVML's functions, each under its versioned name, and the two that only Yonder's library asks of its worker. The
 * generator reads this file, so it includes no system header. */
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop

/* Both give at most `*count` elements, for the client's processes that have a context on the device, and under the ids
 * that those have in the client's PID namespace (see base/os/pid_namespace.h). Other processes are left out. */
nvmlReturn_t yonderListProcesses(nvmlDevice_t device, unsigned long long pid_namespace, unsigned *count,
                                 nvmlProcessInfo_v2_t *processes);
nvmlReturn_t yonderSampleProcesses(nvmlDevice_t device, unsigned long long pid_namespace, unsigned long long since,
                                   unsigned *count, nvmlProcessUtilizationSample_t *samples);
