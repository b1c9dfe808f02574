/* The functions that give PCI addresses, which the program sees shifted as wire/pci.h describes. */
#include "generated/nvml_remote.h"

#include <stdio.h>

/* NVML gives the far end of an NVLink this domain or a higher one if the server's system cannot see that device. */
enum { UNSEEN_DOMAIN = 0xffff };

static uint32_t shift_of(nvmlDevice_t device)
{
    struct device_location location = {0};
    session_locate(device, &location);
    return location.pci_shift;
}

/* The older functions are given a structure that ends before `busId`. */
enum layout { SHORT, LONG };

static nvmlReturn_t show(nvmlReturn_t result, uint32_t shift, nvmlPciInfo_t *pci, enum layout layout)
{
    if (result != NVML_SUCCESS || !shift)
        return result;
    pci->domain += shift;
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, NVML_DEVICE_PCI_BUS_ID_LEGACY_FMT, pci->domain, pci->bus,
             pci->device);
    if (layout == LONG)
        snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, pci->domain, pci->bus, pci->device);
    return result;
}

static nvmlReturn_t show_far_end(nvmlReturn_t result, nvmlDevice_t device, nvmlPciInfo_t *pci, enum layout layout)
{
    bool is_seen = result == NVML_SUCCESS && pci->domain < UNSEEN_DOMAIN;
    return is_seen ? show(result, shift_of(device), pci, layout) : result;
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    return show(remote_nvmlDeviceGetPciInfo(device, pci), shift_of(device), pci, SHORT);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v2(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    return show(remote_nvmlDeviceGetPciInfo_v2(device, pci), shift_of(device), pci, SHORT);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    return show(remote_nvmlDeviceGetPciInfo_v3(device, pci), shift_of(device), pci, LONG);
}

nvmlReturn_t nvmlDeviceGetPciInfoExt(nvmlDevice_t device, nvmlPciInfoExt_t *pci)
{
    nvmlReturn_t result = remote_nvmlDeviceGetPciInfoExt(device, pci);
    uint32_t shift = shift_of(device);
    if (result == NVML_SUCCESS && shift) {
        pci->domain += shift;
        snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, pci->domain, pci->bus, pci->device);
    }
    return result;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci)
{
    return show_far_end(remote_nvmlDeviceGetNvLinkRemotePciInfo(device, link, pci), device, pci, SHORT);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *pci)
{
    return show_far_end(remote_nvmlDeviceGetNvLinkRemotePciInfo_v2(device, link, pci), device, pci, LONG);
}
