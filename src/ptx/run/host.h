/* The functions that compiled kernels call back, through `block->host`. */
#pragma once

#include "ptx/device/abi.h"

extern const struct host host_functions;

/* Monotonic nanoseconds, which is what %clock64 counts. */
u64 host_clock(void);
