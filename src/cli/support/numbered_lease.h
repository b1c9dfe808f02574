/* Leases as people name them: by the number that `yonder status` shows, which each server counts for itself. */
#pragma once

#include "link/core/net.h"

#include <jansson.h>

/* Returns the status of the one server that has the lease, which the caller owns, and the lease within it. Otherwise
 * it logs why, and returns null. */
json_t *numbered_lease_find(const char *number, const json_t **lease);

/* Finds the one server that has the lease, adds its "lease" to the question, which it takes over, and asks that server.
 * Returns the answer with its "server", or logs why there is none and returns null. */
json_t *numbered_lease_ask(const char *number, json_t *question);

/* The lease as the server that gave that answer now shows it, or null. The caller owns it. */
json_t *numbered_lease_describe(const json_t *answer);

/* Whether the server that gave that answer still shows the lease. */
bool numbered_lease_is_active(const json_t *answer);
