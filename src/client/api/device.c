#include "client/api/device.h"

#include "base/os/pid_namespace.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "client/state/object.h"
#include "client/state/session.h"
#include "client/support/environment.h"
#include "client/support/visible.h"
#include "generated/client.h"
#include "wire/pci.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Features that the server's device may have, but that a program on another node cannot use. They read 0. */
static const CUdevice_attribute local_only_attributes[] = {
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
    CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_ALLOC_DMA_BUF_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_MULTINODE_IPC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_SUPPORTED_HANDLE_TYPES,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_MMAP_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_LOCALIZED_MEMORY_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_VULKAN_CIG_STREAMS_SUPPORTED,
};

static CUresult describe(CUdevice ordinal, struct remote *remote)
{
    struct device *device = &devices[ordinal];
    struct object *primary = object_create(KIND_CONTEXT, remote);
    if (!primary)
        return CUDA_ERROR_OUT_OF_MEMORY;
    device->primary = context_init(primary, ordinal);
    device->primary->primary = true;
    CUresult result = remote_ydDescribeDevice_with(OPTIONS(.server = remote), ordinal, CU_DEVICE_ATTRIBUTE_MAX,
                                                   device->values, device->results);
    for (size_t i = 0; i < sizeof local_only_attributes / sizeof *local_only_attributes; i++)
        device->values[local_only_attributes[i]] = 0;
    device->values[CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID] += remote->pci_shift;
    return result;
}

/* The devices of all workers, one worker's after another's. */
struct offer {
    CUuuid uuids[LINK_MAX_SERVERS * YD_MOST_DEVICES];
    struct pci_address addresses[LINK_MAX_SERVERS * YD_MOST_DEVICES];
    int ordinals[LINK_MAX_SERVERS * YD_MOST_DEVICES];
    int firsts[LINK_MAX_SERVERS + 1];
    unsigned workers;
};

static CUresult gather(struct offer *offer)
{
    const yd_process process = {pid_namespace_id(), getpid()};
    FOR_EACH_REMOTE (remote) {
        int first = offer->firsts[offer->workers], count = 0;
        CUresult result = remote_ydStart_with(OPTIONS(.server = remote), &environment_variables, &process, &count,
                                              offer->uuids + first, offer->addresses + first);
        if (result || count < 0 || count > YD_MOST_DEVICES)
            return result ? result : CUDA_ERROR_UNKNOWN;
        /* Hidden devices count too, as they do in NVML, which must come to the same addresses. */
        remote->pci_shift = pci_shift_server(offer->addresses, first, count);
        offer->firsts[++offer->workers] = first + count;
    }
    return CUDA_SUCCESS;
}

static CUresult choose(const struct offer *offer)
{
    FOR_EACH_REMOTE (remote) {
        int first = offer->firsts[remote->index];
        CUresult result = remote_ydChoose_with(OPTIONS(.server = remote), offer->ordinals + first, offer->workers);
        for (int i = first; !result && i < offer->firsts[remote->index + 1]; i++)
            result = offer->ordinals[i] < 0 ? CUDA_SUCCESS : describe(offer->ordinals[i], remote);
        if (result)
            return result;
    }
    return CUDA_SUCCESS;
}

CUresult device_init(void)
{
    int count = 0;
    struct offer *offer = calloc(1, sizeof *offer);
    CUresult result = offer ? gather(offer) : CUDA_ERROR_OUT_OF_MEMORY;
    if (!result)
        result = visible_choose(getenv("CUDA_VISIBLE_DEVICES"), offer->uuids, offer->firsts[offer->workers],
                                offer->ordinals, &count);
    if (!result)
        result = (devices = calloc(count, sizeof *devices)) ? choose(offer) : CUDA_ERROR_OUT_OF_MEMORY;
    device_count = result ? 0 : count;
    free(offer);
    return result;
}

CUresult client_cuDeviceGetCount(int *count)
{
    if (!count)
        return CUDA_ERROR_INVALID_VALUE;
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult client_cuDeviceGet(CUdevice *device, int ordinal)
{
    if (!device || !device_primary(ordinal))
        return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_INVALID_VALUE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult client_cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    if (!pi || !device_primary(dev) || attrib >= CU_DEVICE_ATTRIBUTE_MAX)
        return remote_cuDeviceGetAttribute(pi, attrib, dev);
    if (!devices[dev].results[attrib])
        *pi = devices[dev].values[attrib];
    return devices[dev].results[attrib];
}

CUresult client_cuDeviceComputeCapability(int *major, int *minor, CUdevice dev)
{
    CUresult result = client_cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, dev);
    return result ? result : client_cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, dev);
}

CUresult client_cuDeviceGetHostAtomicCapabilities(unsigned int *capabilities, const CUatomicOperation *operations,
                                                  unsigned int count, CUdevice dev)
{
    if (!device_primary(dev))
        return CUDA_ERROR_INVALID_DEVICE;
    if (!capabilities || !operations || !count)
        return CUDA_ERROR_INVALID_VALUE;
    /* No atomic operation holds across a network. */
    memset(capabilities, 0, count * sizeof *capabilities);
    return CUDA_SUCCESS;
}

CUresult client_cuDeviceGetByPCIBusId(CUdevice *dev, const char *pciBusId)
{
    CUresult result = CUDA_ERROR_INVALID_DEVICE;
    for (struct remote *remote = session.remotes; remote && result; remote = remote->next) {
        char translated[64];
        bool translates = pciBusId && remote->pci_shift;
        if (translates && !pci_text_for_server(pciBusId, remote->pci_shift, translated, sizeof translated))
            continue;
        result = remote_cuDeviceGetByPCIBusId_with(OPTIONS(.server = remote), dev, translates ? translated : pciBusId);
        /* The server's driver also finds a device that the client's CUDA_VISIBLE_DEVICES hides. */
        if (!result && !device_primary(*dev))
            result = CUDA_ERROR_INVALID_DEVICE;
    }
    return result;
}

CUresult client_cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    CUresult result = remote_cuDeviceGetPCIBusId(pciBusId, len, dev);
    if (!result && device_remote(dev)->pci_shift) {
        const int *values = devices[dev].values;
        snprintf(pciBusId, len, "%04X:%02X:%02X.0", values[CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID],
                 values[CU_DEVICE_ATTRIBUTE_PCI_BUS_ID], values[CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID]);
    }
    return result;
}
