/* Shows the first device of the driver that this is linked with as two, with bus ids and UUIDs of their own. It stands
 * in for NVML too, with what NCCL asks. twins.py builds it. Functions that are not defined here are the driver's.
 *
 * Each twin's primary context is a created one. These variables of the server change what the twins say of each other:
 * TWINS_APART, that they are no peers; TWINS_BRIDGED, that two NVLinks join them. TWINS_LOAD_NOTHING refuses all
 * libraries, which spares the CPU device the seconds of reading NCCL's. */
#define __CUDA_API_VERSION_INTERNAL /* NOLINT(bugprone-reserved-identifier): no name stands for another */
#include <cuda.h>
#include <dlfcn.h>
#include <nvml.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

enum { TWINS = 2, FIRST_BUS = 0xa0, UUID_BYTE = 0x10, BRIDGE_LINKS = 2 };

/* The twins that this process sees, by ordinal. */
static int visible[TWINS] = {0, 1}, visible_count = TWINS;
static CUcontext primaries[TWINS];

/* A server names its workers' devices by UUID, whose first two digits tell the twin. */
__attribute__((constructor)) static void read_visible(void)
{
    const char *names = getenv("CUDA_VISIBLE_DEVICES");
    if (!names || strncmp(names, "GPU-", 4) != 0)
        return;
    for (visible_count = 0; visible_count < TWINS && (names = strstr(names, "GPU-")); names++)
        visible[visible_count++] = names[5] - '0';
    unsetenv("CUDA_VISIBLE_DEVICES");
}

static bool exists(CUdevice device)
{
    return device >= 0 && device < visible_count;
}

/* The driver's ordinal: its first, or one that it does not have. */
static CUdevice card(CUdevice device)
{
    return exists(device) ? 0 : device < 0 ? device : INT16_MAX;
}

static bool are_peers(CUdevice one, CUdevice other)
{
    return one != other && !getenv("TWINS_APART");
}

static CUdevice find_by_bus_id(const char *text)
{
    const char *colon = strchr(text, ':');
    for (CUdevice device = 0; colon && strtoul(text, NULL, 16) == 0 && device < visible_count; device++)
        if (strtol(colon + 1, NULL, 16) == FIRST_BUS + visible[device])
            return device;
    return CU_DEVICE_INVALID;
}

/* ---- Devices */

CUresult cuDeviceGetCount(int *count)
{
    CUresult result = NEXT(cuDeviceGetCount)(count);
    *count = visible_count;
    return result;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    return NEXT(cuDeviceGetName)(name, length, card(device));
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
    return NEXT(cuDeviceTotalMem_v2)(bytes, card(device));
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    CUresult result = NEXT(cuDeviceGetUuid_v2)(uuid, card(device));
    if (!result)
        uuid->bytes[0] = (char)(UUID_BYTE + visible[device]);
    return result;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    CUresult result = NEXT(cuDeviceGetAttribute)(value, attribute, card(device));
    if (!result && attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
        *value = FIRST_BUS + visible[device];
    /* One card cannot be two members of a multicast team. */
    if (attribute == CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID || attribute == CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID ||
        attribute == CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED)
        *value = 0;
    return result;
}

CUresult cuDeviceGetPCIBusId(char *text, int length, CUdevice device)
{
    if (!exists(device))
        return CUDA_ERROR_INVALID_DEVICE;
    snprintf(text, (size_t)length, "0000:%02X:00.0", FIRST_BUS + visible[device]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *text)
{
    return exists(*device = find_by_bus_id(text)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceCanAccessPeer(int *can_access, CUdevice device, CUdevice peer)
{
    *can_access = are_peers(device, peer);
    return exists(device) && exists(peer) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    return NEXT(cuDeviceGetDefaultMemPool)(pool, card(device));
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    return NEXT(cuDeviceGetMemPool)(pool, card(device));
}

/* ---- Contexts. A worker holds one reference to a primary context, and ends it with a release. */

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    CUresult result = NEXT(cuCtxCreate_v4)(context, NULL, 0, card(device));
    return result ? result : NEXT(cuCtxPopCurrent_v2)(&primaries[device]);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    CUcontext context = primaries[device];
    primaries[device] = NULL;
    return NEXT(cuCtxDestroy_v2)(context);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return exists(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags)
{
    return NEXT(cuDevicePrimaryCtxSetFlags_v2)(card(device), flags);
}

/* Any other context counts as the first device's. */
CUresult cuCtxGetDevice(CUdevice *device)
{
    CUcontext current = NULL;
    NEXT(cuCtxGetCurrent)(&current);
    CUresult result = NEXT(cuCtxGetDevice)(device);
    if (!result)
        *device = current == primaries[1];
    return result;
}

/* ---- Code. A kernel's attributes are the card's, and so those of both twins. */

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *keys, void **values, unsigned count,
                           CUlibraryOption *library_keys, void **library_values, unsigned library_count)
{
    if (getenv("TWINS_LOAD_NOTHING"))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    return NEXT(cuLibraryLoadData)(library, image, keys, values, count, library_keys, library_values, library_count);
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel, CUdevice device)
{
    return NEXT(cuKernelGetAttribute)(value, attribute, kernel, card(device));
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device)
{
    return NEXT(cuKernelSetAttribute)(attribute, value, kernel, card(device));
}

CUresult cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config, CUdevice device)
{
    return NEXT(cuKernelSetCacheConfig)(kernel, config, card(device));
}

/* ---- Memory */

static CUmemLocation on_card(CUmemLocation location)
{
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        location.id = card(location.id);
    return location;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags)
{
    CUmemAllocationProp own = *properties;
    own.location = on_card(own.location);
    return NEXT(cuMemCreate)(handle, size, &own, flags);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    CUmemAllocationProp own = *properties;
    own.location = on_card(own.location);
    return NEXT(cuMemGetAllocationGranularity)(granularity, &own, option);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && !result; i++)
        result =
            NEXT(cuMemSetAccess)(address, size, &(CUmemAccessDesc){on_card(access[i].location), access[i].flags}, 1);
    return result;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    CUmemPoolProps own = *properties;
    own.location = on_card(own.location);
    return NEXT(cuMemPoolCreate)(pool, &own);
}

/* ---- NVML */

static struct nvmlDevice_st {
    char unused;
} handles[TWINS];

static nvmlReturn_t give_handle(CUdevice device, nvmlDevice_t *handle)
{
    *handle = exists(device) ? &handles[device] : NULL;
    return *handle ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t give_address(int twin, nvmlPciInfo_t *pci)
{
    *pci = (nvmlPciInfo_t){.bus = FIRST_BUS + twin};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", pci->bus);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void)
{
    return cuInit(0) ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = TWINS;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *handle)
{
    return give_handle(uuid[5] - '0' == visible[0] ? 0 : 1, handle);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *text, nvmlDevice_t *handle)
{
    return give_handle(find_by_bus_id(text), handle);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t handle, nvmlPciInfo_t *pci)
{
    return give_address(visible[handle - handles], pci);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t handle, int *major, int *minor)
{
    (void)handle;
    return NEXT(cuDeviceComputeCapability)(major, minor, 0) ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t one, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t capability,
                                    nvmlGpuP2PStatus_t *status)
{
    (void)capability;
    *status =
        are_peers((int)(one - handles), (int)(other - handles)) ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

static nvmlReturn_t check_link(unsigned link)
{
    return getenv("TWINS_BRIDGED") && link < BRIDGE_LINKS ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkCapability(nvmlDevice_t handle, unsigned link, nvmlNvLinkCapability_t capability,
                                           unsigned *has)
{
    (void)handle;
    *has = capability == NVML_NVLINK_CAP_P2P_SUPPORTED;
    return check_link(link);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t handle, unsigned link, nvmlEnableState_t *state)
{
    (void)handle;
    *state = NVML_FEATURE_ENABLED;
    return check_link(link);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t handle, unsigned link, nvmlIntNvLinkDeviceType_t *type)
{
    (void)handle;
    *type = NVML_NVLINK_DEVICE_TYPE_GPU;
    return check_link(link);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t handle, unsigned link, nvmlPciInfo_t *pci)
{
    give_address(!visible[handle - handles], pci);
    return check_link(link);
}

/* nvml.h turns these names into those of later versions, but NCCL looks up the first versions. */
#undef nvmlDeviceGetHandleByPciBusId
#undef nvmlDeviceGetNvLinkRemotePciInfo
__typeof__(nvmlDeviceGetHandleByPciBusId_v2) nvmlDeviceGetHandleByPciBusId
    __attribute__((alias("nvmlDeviceGetHandleByPciBusId_v2")));

/* The first version's structure ends before `busId`. */
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo(nvmlDevice_t handle, unsigned link, nvmlPciInfo_t *pci)
{
    nvmlPciInfo_t whole;
    nvmlReturn_t result = nvmlDeviceGetNvLinkRemotePciInfo_v2(handle, link, &whole);
    memcpy(pci, &whole, offsetof(nvmlPciInfo_t, busId));
    return result;
}
