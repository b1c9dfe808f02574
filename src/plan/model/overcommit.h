/* How much more of a device a server would promise by swapping. These are the rules of server/lease/lending.c, for
 * leases that have allocated all that they reserve, in memory that can be swapped. */
#pragma once

#include "plan/model/sharer.h"

/* The sums over a device's jobs. */
struct commitment {
    unsigned jobs;
    uint64_t firm, swappable;
    uint64_t largest, second_largest; /* of the swappable */
};

struct commitment overcommit_sum(const struct sharer *sharers, unsigned count);

/* The part of its server's swap-size that the device's jobs may come to need. */
uint64_t overcommit_host_need(const struct commitment *device, uint64_t gpu_memory);

/* The most memory with which one more job is admitted by swapping, if this device may need `host` bytes in all. */
uint64_t overcommit_most_admitted(const struct commitment *device, uint64_t gpu_memory, uint64_t host);
