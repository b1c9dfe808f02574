/* Requests to Kubernetes' API server, made as a pod makes them: to the address in KUBERNETES_SERVICE_HOST and
 * KUBERNETES_SERVICE_PORT, with the service account's token. Any thread may make one. */
#pragma once

#include "kubernetes/settings.h"

#include <event2/http.h>

#define API_RESOURCES "/apis/resource.k8s.io/v1"

struct api_failure {
    int code; /* HTTP's, or 0 if no answer came */
    char text[PROBLEM_SIZE];
};

/* Logs a failure. */
bool api_is_configured(void);

/* Takes over `body`, which may be null. Returns the answer, or null. The caller has made `path` safe for a URL. */
json_t *api_request(enum evhttp_cmd_type method, const char *path, json_t *body, struct api_failure *failure);
