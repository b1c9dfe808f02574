#include "worker/core/device.h"

#include "worker/core/driver.h"
#include "worker/core/space.h"

#include <sys/param.h>

static CUresult load_result;
static int present, chosen;
static int client_ordinals[DEVICE_LIMIT];

CUresult device_load(const char *path)
{
    load_result = driver_load(path);
    if (!load_result)
        load_result = driver.cuDeviceGetCount(&present);
    present = MIN(present, DEVICE_LIMIT);
    space_steer_pools();
    return load_result;
}

CUresult device_get_count(int *count)
{
    *count = present;
    return load_result;
}

bool device_choose(const int *ordinals)
{
    if (chosen)
        return false;
    memcpy(client_ordinals, ordinals, sizeof client_ordinals);
    chosen = present;
    return true;
}

CUdevice device_from_client(CUdevice device)
{
    for (int i = 0; device >= 0 && i < chosen; i++)
        if (client_ordinals[i] == device)
            return i;
    return device < 0 ? device : INT16_MAX;
}

CUdevice device_to_client(CUdevice device)
{
    if (device < 0)
        return device;
    return device < chosen && client_ordinals[device] >= 0 ? client_ordinals[device] : CU_DEVICE_INVALID;
}
