/* Stands in for NVIDIA's NVML on a machine with $CARDS cards, which 4 NVLinks join through a switch. Like the real one,
 * it lists every process on a card: here each of the server's children, and the machine's first process. */
#include <cuda.h>
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { LINKS = 4, FIRST_BUS = 0x3b, MIB = 1 << 20 };

static unsigned index_of(nvmlDevice_t device)
{
    return (uintptr_t)device - 1;
}

/* ---- The worker takes the order of the devices from CUDA. */

CUresult cuInit(unsigned flags)
{
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = getenv("CARDS") ? (int)strtol(getenv("CARDS"), NULL, 10) : 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    (void)device;
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    memset(uuid->bytes, 0x11 * device, sizeof uuid->bytes);
    return CUDA_SUCCESS;
}

/* ---- Identity */

nvmlReturn_t nvmlInit(void)
{
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count)
{
    cuDeviceGetCount((int *)count);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device)
{
    *device = (nvmlDevice_t)(uintptr_t)(index + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    return nvmlDeviceGetHandleByIndex(uuid[strlen("GPU-")] - '0', device);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    snprintf(name, length, "A <card> & \"more\"\033[2J");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    *pci = (nvmlPciInfo_t){.domain = 0x7000, .bus = FIRST_BUS + index_of(device), .pciDeviceId = 0x233510de};
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
    return NVML_SUCCESS;
}

/* ---- Readings */

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    *memory = (nvmlMemory_v2_t){nvmlMemory_v2, 1000ULL * MIB, 15 * MIB + 1, 985 * MIB - 1, 0};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts)
{
    *milliwatts = 80130;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons)
{
    *reasons = nvmlClocksEventReasonSwPowerCap;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
    static const int known[][2] = {{NVML_FI_DEV_MEMORY_TEMP, 43},
                                   {NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT, -8},
                                   {NVML_FI_DEV_NVLINK_LINK_COUNT, LINKS + 1},
                                   {NVML_FI_DEV_NVLINK_GET_SPEED, 26562}};
    for (nvmlFieldValue_t *value = values; value < values + count; value++) {
        value->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        for (size_t i = 0; i < sizeof known / sizeof *known; i++)
            if ((int)value->fieldId == known[i][0])
                *value = (nvmlFieldValue_t){.valueType = NVML_VALUE_TYPE_SIGNED_INT, .value.siVal = known[i][1]};
    }
    return NVML_SUCCESS;
}

/* ---- Links */

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *state)
{
    *state = link < LINKS ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *type)
{
    *type = NVML_NVLINK_DEVICE_TYPE_SWITCH;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t one, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t index,
                                    nvmlGpuP2PStatus_t *status)
{
    *status = NVML_P2P_STATUS_OK;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t one, nvmlDevice_t other, nvmlGpuTopologyLevel_t *level)
{
    *level = NVML_TOPOLOGY_HOSTBRIDGE;
    return NVML_SUCCESS;
}

/* ---- Processes */

static unsigned list_pids(unsigned pids[static 64])
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/task/%d/children", getppid(), getppid());
    FILE *file = fopen(text, "r");
    if (!file || !fgets(text, sizeof text, file))
        abort();
    fclose(file);
    unsigned count = 0;
    pids[count++] = 1;
    for (char *at = text; count < 64 && (pids[count] = strtoul(at, &at, 10));)
        count++;
    return count;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes)
{
    unsigned pids[64];
    *count = list_pids(pids);
    for (unsigned i = 0; i < *count; i++)
        processes[i] = (nvmlProcessInfo_t){pids[i], 777ULL * MIB, UINT32_MAX, UINT32_MAX};
    return NVML_SUCCESS;
}

#undef nvmlDeviceGetComputeRunningProcesses
__typeof__(nvmlDeviceGetComputeRunningProcesses_v3) nvmlDeviceGetComputeRunningProcesses_v2
    __attribute__((alias("nvmlDeviceGetComputeRunningProcesses_v3")));

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long since)
{
    unsigned pids[64];
    *count = list_pids(pids);
    for (unsigned i = 0; i < *count; i++)
        samples[i] = (nvmlProcessUtilizationSample_t){.pid = pids[i], .timeStamp = since + 1, .smUtil = 61};
    return NVML_SUCCESS;
}
