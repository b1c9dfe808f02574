/* The devices that the program sees. api/device.c fills the table during cuInit, and it does not change afterwards. */
#pragma once

#include "client/state/context.h"

struct device {
    struct context *primary;
    CUmemoryPool pool; /* its current one, or null if the driver must be asked; api/pool.c keeps it */
    atomic_bool decompression_is_known, can_decompress; /* into plain memory; api/pointer.c keeps them */
    int values[CU_DEVICE_ATTRIBUTE_MAX];                /* of its attributes */
    CUresult results[CU_DEVICE_ATTRIBUTE_MAX];
    char links_path[32]; /* nccl/links.c keeps it */
};

extern struct device *devices;
extern int device_count;

/* Null for a device that does not exist. */
struct remote *device_remote(CUdevice device);

/* The first visible device on that server, or a negative number if it has none. */
CUdevice device_first_on(const struct remote *remote);

/* Null for a device that does not exist. The context may not be active. */
struct context *device_primary(CUdevice device);

/* An active context on that server, a primary one if possible, or null. */
struct context *device_context_on(const struct remote *remote);
