/* The lane over InfiniBand or RoCE. */
#pragma once

#include "link/core/lane.h"

/* Whether this machine has a port for the peer of the TCP connection `fd`, or with -1 any port. */
bool rdma_is_available(int fd);

/* Both ends call this on a TLS lane over TCP, which from then on travels by RDMA. It succeeds only once a byte has
 * crossed each way. The connection stays open, to tell whether the peer lives. After a failure the lane can only be
 * destroyed, which makes the other end fail too. */
int rdma_lane_upgrade(struct lane *tls_lane, int64_t deadline);

/* A sentence that tells the user what to do about an error from rdma_lane_upgrade. */
const char *rdma_advice(int error);
