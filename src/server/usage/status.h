/* A server's devices, leases and queue, as `yonder status --json` prints them. */
#pragma once

#include "server/usage/metering.h"

/* Lists only `tenant`'s leases, or with null all. */
json_t *status_describe(const struct metering *metering, const char *tenant);

/* One lease, with the "rivals" that have delayed it. Of other tenants' leases than `tenant`'s, unless that is null, it
 * gives only the numbers. */
json_t *status_describe_lease(const struct metering *metering, const struct lease *lease, const char *tenant);

/* Adds to each device of a status what the leases from "outside" that Kubernetes cluster have of it. */
void status_add_outside(json_t *status, const struct lease_table *table, const char *cluster);
