/* Answers yonderListProcesses and yonderSampleProcesses, which protocol/api.h describes. */
#pragma once

#include "link/link.h"
#include "nvml/worker/devices.h"

/* Call it before either. Both arguments must last as long as the worker. */
void processes_init(const struct devices *devices, struct link_listener *listener);
