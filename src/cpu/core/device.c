#include "cpu/core/device.h"

#include "ptx/program.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define A(name) [CU_DEVICE_ATTRIBUTE_##name]
#define PLANE_LIMITS(kind) A(MAXIMUM_##kind##_WIDTH) = DEVICE_MAX_WIDTH, A(MAXIMUM_##kind##_HEIGHT) = DEVICE_MAX_HEIGHT
#define LAYER_LIMITS(kind, width, layers)                                                                              \
    A(MAXIMUM_##kind##_WIDTH) = (width), A(MAXIMUM_##kind##_LAYERED_WIDTH) = (width),                                  \
    A(MAXIMUM_##kind##_LAYERED_LAYERS) = (layers)
#define ARRAY_LIMITS(use)                                                                                              \
    LAYER_LIMITS(use##1D, DEVICE_MAX_WIDTH, DEVICE_MAX_DEPTH), PLANE_LIMITS(use##2D), PLANE_LIMITS(use##2D_LAYERED),   \
        A(MAXIMUM_##use##2D_LAYERED_LAYERS) = DEVICE_MAX_DEPTH, PLANE_LIMITS(use##3D),                                 \
        A(MAXIMUM_##use##3D_DEPTH) = DEVICE_MAX_DEPTH,                                                                 \
        LAYER_LIMITS(use##CUBEMAP, DEVICE_MAX_HEIGHT, DEVICE_MAX_DEPTH / 6)

/* What is not listed is 0: a feature that the device lacks. */
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    A(COMPUTE_CAPABILITY_MAJOR) = PTX_DEVICE_SM / 10,
    A(COMPUTE_CAPABILITY_MINOR) = PTX_DEVICE_SM % 10,
    A(CLOCK_RATE) = 1000000, /* kHz: %clock64 counts nanoseconds */
    A(MEMORY_CLOCK_RATE) = 1600000,
    A(GLOBAL_MEMORY_BUS_WIDTH) = 128,
    A(PCI_DOMAIN_ID) = DEVICE_PCI_DOMAIN,
    A(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) = 2,

    A(WARP_SIZE) = PTX_WARP_SIZE,
    A(MAX_THREADS_PER_BLOCK) = PTX_MAX_BLOCK_THREADS,
    A(MAX_BLOCK_DIM_X) = PTX_MAX_BLOCK_THREADS,
    A(MAX_BLOCK_DIM_Y) = PTX_MAX_BLOCK_THREADS,
    A(MAX_BLOCK_DIM_Z) = DEVICE_MAX_BLOCK_Z,
    A(MAX_GRID_DIM_X) = INT_MAX,
    A(MAX_GRID_DIM_Y) = DEVICE_MAX_GRID_YZ,
    A(MAX_GRID_DIM_Z) = DEVICE_MAX_GRID_YZ,
    A(MAX_THREADS_PER_MULTIPROCESSOR) = DEVICE_THREADS_PER_CORE,
    A(MAX_BLOCKS_PER_MULTIPROCESSOR) = DEVICE_BLOCKS_PER_CORE,
    A(MAX_SHARED_MEMORY_PER_BLOCK) = DEVICE_SHARED_PER_BLOCK,
    A(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) = DEVICE_SHARED_PER_CORE,
    A(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) = DEVICE_SHARED_PER_CORE,
    A(MAX_REGISTERS_PER_BLOCK) = 65536,
    A(MAX_REGISTERS_PER_MULTIPROCESSOR) = 65536,
    A(TOTAL_CONSTANT_MEMORY) = 65536,
    A(L2_CACHE_SIZE) = 1 << 20,
    A(GLOBAL_L1_CACHE_SUPPORTED) = 1,
    A(LOCAL_L1_CACHE_SUPPORTED) = 1,

    A(GPU_OVERLAP) = 1,
    A(CONCURRENT_KERNELS) = 1,
    A(ASYNC_ENGINE_COUNT) = 2,
    A(STREAM_PRIORITIES_SUPPORTED) = 1,
    A(COMPUTE_PREEMPTION_SUPPORTED) = 1,
    A(COOPERATIVE_LAUNCH) = 1,
    A(CAN_USE_64_BIT_STREAM_MEM_OPS) = 1,
    A(CAN_USE_STREAM_WAIT_VALUE_NOR) = 1,
    A(MEM_SYNC_DOMAIN_COUNT) = 1,

    A(UNIFIED_ADDRESSING) = 1,
    A(CAN_MAP_HOST_MEMORY) = 1,
    A(HOST_REGISTER_SUPPORTED) = 1,
    A(READ_ONLY_HOST_REGISTER_SUPPORTED) = 1,
    A(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) = 1,
    A(MANAGED_MEMORY) = 1,
    A(CONCURRENT_MANAGED_ACCESS) = 1,
    A(MEMORY_POOLS_SUPPORTED) = 1,
    A(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
    A(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) = 1,
    A(IPC_EVENT_SUPPORTED) = 1,
    A(NUMA_ID) = -1,
    A(HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
    A(HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) = 1,
    A(HOST_MEMORY_POOLS_SUPPORTED) = 1,
    A(HOST_NUMA_MEMORY_POOLS_SUPPORTED) = 1,

    A(MAX_PITCH) = INT_MAX,
    A(TEXTURE_ALIGNMENT) = DEVICE_PITCH_ALIGNMENT,
    A(SURFACE_ALIGNMENT) = DEVICE_PITCH_ALIGNMENT,
    A(TEXTURE_PITCH_ALIGNMENT) = DEVICE_TEXTURE_PITCH_ALIGNMENT,
    ARRAY_LIMITS(TEXTURE),
    ARRAY_LIMITS(SURFACE),
    A(MAXIMUM_TEXTURE1D_LINEAR_WIDTH) = DEVICE_MAX_LINEAR_WIDTH,
    A(MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH) = DEVICE_MAX_WIDTH,
    PLANE_LIMITS(TEXTURE2D_MIPMAPPED),
    PLANE_LIMITS(TEXTURE2D_GATHER),
    PLANE_LIMITS(TEXTURE2D_LINEAR),
    A(MAXIMUM_TEXTURE2D_LINEAR_PITCH) = DEVICE_MAX_TEXTURE_PITCH,
};

CUresult device_check(CUdevice device)
{
    return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

bool device_is_host_location(const CUmemLocation *location)
{
    return location && (location->type == CU_MEM_LOCATION_TYPE_HOST ||
                        (location->type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location->id == 0));
}

CUresult device_check_location(const CUmemLocation *location)
{
    REQUIRE(location && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
    return device_check(location->id);
}

void device_name(char *name, size_t size)
{
    unsigned cores = ptx_core_count();
    snprintf(name, size, "Yonder CPU device (%u core%s)", cores, cores == 1 ? "" : "s");
}

/* A hash of the host's name, so that every process on a machine agrees and machines differ. */
CUuuid device_uuid(void)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    CUuuid uuid;
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        for (size_t j = 0; j < sizeof host; j++)
            hash = (hash ^ (unsigned char)host[j]) * 0x100000001b3;
        uuid.bytes[i] = (char)(hash >> 56);
    }
    return uuid;
}

/* Accepts domain:bus:device[.function], with any number of digits in each part. */
bool device_has_bus_id(const char *text)
{
    char *rest;
    return strtoul(text, &rest, 16) == DEVICE_PCI_DOMAIN && *rest == ':' && strchr(rest + 1, ':') &&
           rest[strspn(rest, "0:.")] == '\0';
}

/* Half of the machine's memory, in whole 2 MiB. The other half is left to the program, which usually runs on the same
 * machine. */
size_t device_memory_bytes(void)
{
    static atomic_size_t bytes;
    if (!bytes)
        bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 2 >> 21 << 21;
    return bytes;
}

CUresult cuDeviceGetCount(int *count)
{
    DRIVER_ENTER();
    REQUIRE(count);
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    DRIVER_ENTER();
    REQUIRE(device);
    TRY(device_check(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    DRIVER_ENTER();
    REQUIRE(name && length > 0);
    TRY(device_check(device));
    device_name(name, (size_t)length);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    DRIVER_ENTER();
    REQUIRE(uuid);
    TRY(device_check(device));
    *uuid = device_uuid();
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
    DRIVER_ENTER();
    REQUIRE(bytes);
    TRY(device_check(device));
    *bytes = device_memory_bytes();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    REQUIRE(value && attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX);
    *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? (int)ptx_core_count() : attributes[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device)
{
    TRY(cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    return cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

CUresult cuDeviceGetPCIBusId(char *text, int length, CUdevice device)
{
    DRIVER_ENTER();
    REQUIRE(text && length > 0);
    TRY(device_check(device));
    snprintf(text, (size_t)length, "%s", DEVICE_PCI_BUS_ID);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *text)
{
    DRIVER_ENTER();
    REQUIRE(device && text && strchr(text, ':'));
    if (!device_has_bus_id(text))
        return CUDA_ERROR_INVALID_DEVICE;
    *device = 0;
    return CUDA_SUCCESS;
}

/* A device is never its own peer. */
CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer)
{
    DRIVER_ENTER();
    REQUIRE(can_access);
    TRY(device_check(device));
    TRY(device_check(peer));
    *can_access = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice device, CUdevice peer)
{
    DRIVER_ENTER();
    (void)attribute, (void)device, (void)peer;
    REQUIRE(value);
    return CUDA_ERROR_INVALID_DEVICE; /* it needs two different devices, and there is one */
}

CUresult cuDeviceGetExecAffinitySupport(int *supported, CUexecAffinityType type, CUdevice device)
{
    DRIVER_ENTER();
    REQUIRE(supported && type < CU_EXEC_AFFINITY_TYPE_MAX);
    TRY(device_check(device));
    *supported = 0;
    return CUDA_SUCCESS;
}
