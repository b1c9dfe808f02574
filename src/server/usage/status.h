/* A server's devices, leases and queue, as `yonder status --json` prints them. */
#pragma once

#include "server/usage/metering.h"

/* Lists only `tenant`'s leases, or with null all. */
json_t *status_describe(const struct metering *metering, const char *tenant);
