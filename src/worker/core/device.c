#include "worker/core/device.h"

#include "worker/core/driver.h"
#include "worker/core/space.h"

#include <sys/param.h>

static bool loaded, started;
static CUresult start_result;
static int present, chosen;
static int client_ordinals[DEVICE_LIMIT];

void device_load(const char *path)
{
    loaded = driver_load(path);
}

bool device_is_started(void)
{
    return started;
}

int device_count(void)
{
    return present;
}

CUresult device_start(int *count)
{
    if (!started) {
        started = true;
        start_result = loaded ? driver.cuInit(0) : CUDA_ERROR_NO_DEVICE;
        if (!start_result)
            start_result = driver.cuDeviceGetCount(&present);
        present = MIN(present, DEVICE_LIMIT);
        if (!start_result && !space_reserve_zones())
            start_result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    *count = present;
    return start_result;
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
