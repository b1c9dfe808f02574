/* What a server shows of itself: its status as JSON, and its metrics for Prometheus. */
#pragma once

#include "server/usage/metering.h"

struct evhttp;

const char *report_kind(const struct inventory *inventory);

/* Lists only `tenant`'s leases, or with null all. */
json_t *report_status(const struct metering *metering, const char *tenant);

/* Answers GET /metrics on `listen_fd`, which it takes over. Returns null if memory is short. */
struct evhttp *report_serve_metrics(struct event_base *events, struct metering *metering, int listen_fd);
