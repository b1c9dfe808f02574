/* Runs this program again, as `yonder-worker DRIVER ROLE [ARGUMENT]`, for what a worker cannot do in its own process.
 * The child has the worker's sandbox, user, devices and process group, and so ends with it. */
#pragma once

#include <sys/types.h>

void child_init(const char *driver_path);

/* The child gets `channel` as LINK_CONTROL_FD, in place of the worker's line to the server; with -1 it gets none.
 * Returns its id, or a negative errno. */
pid_t child_start(const char *role, const char *argument, int channel);

/* For a child, before it loads the driver: closes what else it has inherited, which could keep the worker's device
 * memory or connections alive. */
void child_close_inherited(const char *driver_path);
