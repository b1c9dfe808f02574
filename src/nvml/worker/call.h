/* Reads a client's query, checks it, puts it to the driver and sends the reply. */
#pragma once

#include "link/core/lane.h"
#include "nvml/worker/devices.h"

/* Answers the next query on the lane. Returns -EPROTO for a malformed one. After any error the lane is of no use. */
int call_answer(struct lane *lane, const struct devices *devices);
