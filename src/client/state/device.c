#include "client/state/device.h"

#include "client/state/context.h"

struct device *devices;
int device_count;

struct remote *device_remote(CUdevice device)
{
    const struct context *primary = device_primary(device);
    return primary ? context_remote(primary) : NULL;
}

CUdevice device_first_on(const struct remote *remote)
{
    for (CUdevice device = 0; device < device_count; device++)
        if (device_remote(device) == remote)
            return device;
    return CU_DEVICE_INVALID;
}

struct context *device_primary(CUdevice device)
{
    return device >= 0 && device < device_count ? devices[device].primary : NULL;
}

struct context *device_context_on(const struct remote *remote)
{
    for (CUdevice device = 0; device < device_count; device++)
        if (device_remote(device) == remote && device_primary(device)->active)
            return device_primary(device);
    uint32_t cursor = 0;
    struct context *context;
    while ((context = context_next_active(&cursor)) && context_remote(context) != remote)
        continue;
    return context;
}
