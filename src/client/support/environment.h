/* The driver's environment variables, as the program's process has them when it calls cuInit. */
#pragma once

#include "wire/call.h"

/* CUDA_LAUNCH_BLOCKING. The client waits after each launch, so the worker's driver need not know. */
extern bool environment_blocks_launches;

/* Those that the workers' drivers are started with. */
extern yd_variables environment_variables;

/* Sets the two variables above, and warns of any in the environment that cannot be honoured. */
void environment_read(void);

/* Whether the variables, as they are now, differ from the driver's defaults, with which a warm worker has started. */
bool environment_needs_cold_worker(void);
