/* The driver that this worker has loaded: NVIDIA's or the CPU device, which it cannot tell apart. */
#pragma once

#include "generated/driver.h"

struct driver_symbol {
    const char *name;
    size_t offset;
};

/* A function that the driver lacks returns CUDA_ERROR_NOT_SUPPORTED. */
extern struct driver driver;
extern const struct driver_symbol driver_symbols[];

/* Loads the library and returns what cuInit does. */
CUresult driver_load(const char *path);
