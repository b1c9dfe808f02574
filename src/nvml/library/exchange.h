/* One call's round trip: from the program's arguments to a request, and from the reply to the program's outputs. It
 * takes no lock; the caller sees to it that a lane carries one call at a time. */
#pragma once

#include "nvml/protocol/query.h"

struct lane;

/* The handle of the run's device with this index, and back. Any other handle gives QUERY_MAX_DEVICES or more. */
nvmlDevice_t exchange_handle(unsigned index);
uintptr_t exchange_index(nvmlDevice_t device);

/* Fills in a request that has its opcode, giving devices their indices in the run. Refuses what NVML would refuse. */
nvmlReturn_t exchange_describe(struct query_request *request, const uintptr_t *arguments, unsigned device_count);

/* `first_device` is the run's index of the server's first device. Returns a negative errno if the lane failed. */
int exchange_call(struct lane *lane, unsigned first_device, struct query_request *request, const uintptr_t *arguments,
                  nvmlReturn_t *result);

/* Gives up with -ETIMEDOUT if the worker is silent for longer than any query or outage may take. */
int exchange_receive(struct lane *lane, void *buffer, size_t size);
