/* Finds this machine's devices. A child process asks the driver, so that the server never loads one and survives one
 * that crashes. */
#pragma once

#include "server/config/inventory.h"

/* Leaves the kind DEVICE_NONE if there is no such device. */
void inventory_take(enum device kind, struct inventory *out);

/* The child runs "yonder DEVICE_PROBE_COMMAND DRIVER", which calls this. */
#define DEVICE_PROBE_COMMAND "probe-devices"
int inventory_probe_main(const char *driver_path);
