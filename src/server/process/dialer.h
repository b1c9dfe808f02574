/* Connects a worker to its process's worker on another server; see link/direct.h. Each request has a thread of its
 * own, which shares nothing with the event loop. */
#pragma once

#include "link/direct.h"
#include "server/lease/lease.h"

/* Answers a request that has come on a worker's `control_fd`. `key` is that of its client. */
void dialer_start(const struct direct_request *request, const struct key *key, const struct lease *lease,
                  int control_fd);
