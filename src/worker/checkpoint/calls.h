/* The driver's checkpoint calls, made on this very process. Between a save and a restore every other call to the driver
 * blocks, on every thread. */
#pragma once

#include "wire/call.h"

/* Call it once the driver at that path has been loaded. */
void calls_init(const char *driver_path);

bool calls_exist(void);

/* Moves all that the process has on the device into its host memory. After a failure the process goes on as it was,
 * or else has been ended. */
CUresult calls_save(void);

/* After a failure the process is still saved, and NVIDIA's driver will not restore it any more. */
CUresult calls_restore(void);
