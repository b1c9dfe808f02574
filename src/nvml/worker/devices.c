#include "nvml/worker/devices.h"

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"

#define CUDA(...) DYNAMIC_CALL(cuda, CUDA_ERROR_NOT_FOUND, __VA_ARGS__)

static nvmlReturn_t add_by_uuid(struct devices *devices, const CUuuid *uuid)
{
    static const char *const prefixes[] = {"GPU", "MIG"};
    nvmlReturn_t result = NVML_ERROR_NOT_FOUND;
    for (size_t prefix = 0; prefix < 2 && result != NVML_SUCCESS; prefix++) {
        char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        int length = snprintf(text, sizeof text, "%s", prefixes[prefix]);
        for (int i = 0; i < 16; i++) {
            const char *dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "";
            length += snprintf(text + length, sizeof text - length, "%s%02x", dash, (unsigned char)uuid->bytes[i]);
        }
        result = NVML(devices, nvmlDeviceGetHandleByUUID, text, &devices->handles[devices->count]);
    }
    devices->count += result == NVML_SUCCESS;
    return result;
}

static nvmlReturn_t list_as_cuda_does(struct devices *devices)
{
    /* The CPU device's one library has both NVML and the CUDA driver. */
    void *cuda = dlsym(devices->library, "cuInit") ? devices->library : dlopen("libcuda.so.1", RTLD_NOW);
    if (!cuda) {
        log_error("cannot load the CUDA driver: %s. Install NVIDIA's driver on this node.", dlerror());
        return NVML_ERROR_DRIVER_NOT_LOADED;
    }
    int count = 0;
    CUresult status = CUDA(cuInit, 0);
    if (status == CUDA_ERROR_NO_DEVICE)
        return NVML_SUCCESS;
    if (status == CUDA_SUCCESS)
        status = CUDA(cuDeviceGetCount, &count);
    nvmlReturn_t result = NVML_SUCCESS;
    for (int i = 0; i < count && i < QUERY_MAX_DEVICES && status == CUDA_SUCCESS && result == NVML_SUCCESS; i++) {
        CUuuid uuid;
        status = CUDA(cuDeviceGetUuid_v2, &uuid, i);
        if (status == CUDA_SUCCESS)
            result = add_by_uuid(devices, &uuid);
    }
    if (status == CUDA_SUCCESS)
        return result;
    log_error("CUDA failed to list its devices, with error %d. Check CUDA_VISIBLE_DEVICES and the driver.", status);
    return NVML_ERROR_DRIVER_NOT_LOADED;
}

static nvmlReturn_t list_the_only_one(struct devices *devices)
{
    devices->count = 1;
    return NVML(devices, nvmlDeviceGetHandleByIndex_v2, 0, &devices->handles[0]);
}

/* A MIG instance has the address of the GPU that it is part of. */
static nvmlReturn_t read_address(struct devices *devices, unsigned index)
{
    nvmlDevice_t gpu;
    if (NVML(devices, nvmlDeviceGetDeviceHandleFromMigDeviceHandle, devices->handles[index], &gpu) != NVML_SUCCESS)
        gpu = devices->handles[index];
    nvmlPciInfo_t pci = {0};
    nvmlReturn_t result = NVML(devices, nvmlDeviceGetPciInfo_v3, gpu, &pci);
    devices->addresses[index] = (struct pci_address){pci.domain, pci.bus, pci.device};
    return result == NVML_ERROR_NOT_SUPPORTED ? NVML_SUCCESS : result;
}

nvmlReturn_t devices_init(struct devices *devices, const char *path)
{
    devices->count = 0;
    devices->library = dlopen(path, RTLD_NOW);
    if (!devices->library) {
        log_error("cannot load NVML: %s. Install NVIDIA's driver on this node.", dlerror());
        return NVML_ERROR_LIBRARY_NOT_FOUND;
    }
    unsigned count = 0;
    nvmlReturn_t result = NVML(devices, nvmlInit_v2);
    if (result == NVML_SUCCESS)
        result = NVML(devices, nvmlDeviceGetCount_v2, &count);
    if (result != NVML_SUCCESS)
        return result;
    /* cuInit takes a tenth of a second. With one GPU and no CUDA_VISIBLE_DEVICES, CUDA's list is NVML's anyway. */
    result = count == 1 && !getenv("CUDA_VISIBLE_DEVICES") ? list_the_only_one(devices) : list_as_cuda_does(devices);
    for (unsigned i = 0; i < devices->count && result == NVML_SUCCESS; i++)
        result = read_address(devices, i);
    return result;
}
