/* A server's metrics, in Prometheus's text format, version 0.0.4. No label holds a program's name, since anyone who can
 * connect may read them. */
#pragma once

#include "server/usage/metering.h"

struct evhttp;

/* Answers GET /metrics and /healthz on `listen_fd`, which it takes over. Returns null if memory is short. */
struct evhttp *metrics_serve(struct event_base *events, struct metering *metering, int listen_fd);
