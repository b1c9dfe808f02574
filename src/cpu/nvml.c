/* The NVML functions that NCCL and the frameworks start with, so that this library can stand in for libnvidia-ml.so.1
 * too. They need neither cuInit nor the driver's lock. */
#include "cpu/core/device.h"
#include "cpu/core/region.h"
#include "ptx/program.h"

#include <nvml.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* Programs compare this with the first driver release that has CUDA 13.0. */
#define DRIVER_VERSION "580.00"

#define CHECK(handle, arguments_valid)                                                                                 \
    do {                                                                                                               \
        if (!users)                                                                                                    \
            return NVML_ERROR_UNINITIALIZED;                                                                           \
        if ((handle) != &the_device || !(arguments_valid))                                                             \
            return NVML_ERROR_INVALID_ARGUMENT;                                                                        \
    } while (0)

static struct nvmlDevice_st {
    char unused;
} the_device;
static atomic_uint users;

static nvmlReturn_t answer_text(nvmlDevice_t device, const char *text, char *buffer, unsigned size)
{
    CHECK(device, buffer);
    if (strlen(text) >= size)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(buffer, text, strlen(text) + 1);
    return NVML_SUCCESS;
}

static void format_uuid(char text[NVML_DEVICE_UUID_BUFFER_SIZE])
{
    CUuuid uuid = device_uuid();
    char *end = stpcpy(text, "GPU");
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *end++ = '-';
        end += snprintf(end, 3, "%02x", (unsigned char)uuid.bytes[i]);
    }
}

nvmlReturn_t nvmlInit(void)
{
    users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags)
{
    (void)flags; /* they only say what to do about devices that are missing */
    return nvmlInit();
}

nvmlReturn_t nvmlShutdown(void)
{
    for (unsigned count = users; count;)
        if (atomic_compare_exchange_weak(&users, &count, count - 1))
            return NVML_SUCCESS;
    return NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    return answer_text(&the_device, DRIVER_VERSION, version, size);
}

nvmlReturn_t nvmlSystemGetNVMLVersion(char *version, unsigned size)
{
    return answer_text(&the_device, NVML_API_VERSION_STR "." DRIVER_VERSION, version, size);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version)
{
    return cuDriverGetVersion(version) == CUDA_SUCCESS ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version)
{
    return nvmlSystemGetCudaDriverVersion(version);
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count)
{
    CHECK(&the_device, count);
    *count = 1;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device)
{
    CHECK(&the_device, device && index == 0);
    *device = &the_device;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    CHECK(&the_device, uuid && device);
    char own[NVML_DEVICE_UUID_BUFFER_SIZE];
    format_uuid(own);
    return strcasecmp(uuid, own) == 0 ? nvmlDeviceGetHandleByIndex(0, device) : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *bus_id, nvmlDevice_t *device)
{
    CHECK(&the_device, bus_id && device);
    return device_has_bus_id(bus_id) ? nvmlDeviceGetHandleByIndex(0, device) : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index)
{
    CHECK(device, index);
    *index = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned size)
{
    char text[NVML_DEVICE_NAME_BUFFER_SIZE];
    device_name(text, sizeof text);
    return answer_text(device, text, name, size);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned size)
{
    char text[NVML_DEVICE_UUID_BUFFER_SIZE];
    format_uuid(text);
    return answer_text(device, text, uuid, size);
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    CHECK(device, pci);
    *pci = (nvmlPciInfo_t){
        .busIdLegacy = DEVICE_PCI_BUS_ID, .domain = DEVICE_PCI_DOMAIN, .busId = "0000" DEVICE_PCI_BUS_ID};
    return NVML_SUCCESS;
}

/* Each process has a budget of its own, so this counts only the caller's allocations. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    CHECK(device, memory);
    size_t total = device_memory_bytes(), used = budget_used();
    *memory = (nvmlMemory_t){.total = total, .free = total - used, .used = used};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    CHECK(device, memory);
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    nvmlMemory_t basic = {0};
    nvmlReturn_t result = nvmlDeviceGetMemoryInfo(device, &basic);
    *memory = (nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = basic.total, .free = basic.free, .used = basic.used};
    return result;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
    CHECK(device, major && minor);
    *major = PTX_DEVICE_SM / 10;
    *minor = PTX_DEVICE_SM % 10;
    return NVML_SUCCESS;
}

/* NCCL asks this of every pair of devices, also of a device and itself, and gives up on an error. */
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t capability,
                                    nvmlGpuP2PStatus_t *status)
{
    CHECK(device, other == &the_device && capability < NVML_P2P_CAPS_INDEX_UNKNOWN && status);
    bool is_access = capability == NVML_P2P_CAPS_INDEX_READ || capability == NVML_P2P_CAPS_INDEX_WRITE;
    *status = is_access ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
    CHECK(device, mode);
    *mode = NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
}

/* Programs that load NVML by hand call this without checking that it exists. */
const char *nvmlErrorString(nvmlReturn_t result)
{
    switch (result) {
    case NVML_SUCCESS:
        return "Success";
    case NVML_ERROR_UNINITIALIZED:
        return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
        return "Invalid Argument";
    case NVML_ERROR_NOT_FOUND:
        return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
        return "Insufficient Size";
    case NVML_ERROR_ARGUMENT_VERSION_MISMATCH:
        return "Argument version mismatch";
    default:
        return "Unknown Error"; /* none that this library returns */
    }
}

/* nvml.h turns these names into those of later versions, but NCCL looks up the first versions. */
#undef nvmlInit
#undef nvmlDeviceGetCount
#undef nvmlDeviceGetHandleByIndex
#undef nvmlDeviceGetHandleByPciBusId
__typeof__(nvmlInit_v2) nvmlInit __attribute__((alias("nvmlInit_v2")));
__typeof__(nvmlDeviceGetCount_v2) nvmlDeviceGetCount __attribute__((alias("nvmlDeviceGetCount_v2")));
__typeof__(nvmlDeviceGetHandleByIndex_v2) nvmlDeviceGetHandleByIndex
    __attribute__((alias("nvmlDeviceGetHandleByIndex_v2")));
__typeof__(nvmlDeviceGetHandleByPciBusId_v2) nvmlDeviceGetHandleByPciBusId
    __attribute__((alias("nvmlDeviceGetHandleByPciBusId_v2")));
