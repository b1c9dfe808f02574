/* Turns what the scheduler has allocated to a ResourceClaim into the leases that it takes. */
#pragma once

#include "kubernetes/settings.h"

/* Returns an array with an object for each lease; or null, with a sentence in `problem`.
 *
 * A lease has the "pool" that is its server, the claim's "request" that it serves, the "terms" to ask the server for,
 * and its "devices" as Kubernetes knows them, each with a "name" and perhaps a "shareID". A container may use one
 * request of a claim and not another, so no lease serves two. */
json_t *allocation_plan(json_t *claim, char problem[PROBLEM_SIZE]);

/* The first pod for which the claim is reserved, or "". */
const char *allocation_pod(json_t *claim);
