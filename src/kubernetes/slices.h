/* What a server's status becomes in Kubernetes. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Returns the `spec` of the server's ResourceSlice, with no generation; or null if it has nothing to offer. `status`
 * is the answer to a question that names the cluster, and `node_labels` an object, which may be empty. */
json_t *slices_describe(const char *pool, const json_t *status, json_t *node_labels, bool sharing);
