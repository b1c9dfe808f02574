#include "client/nccl/links.h"

#include "base/log.h"
#include "base/os/dynamic.h"
#include "client/state/device.h"
#include "client/state/session.h"

#include <dlfcn.h>
#include <nvml.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define NVML(...) (DYNAMIC_CALL(nvml, NVML_ERROR_FUNCTION_NOT_FOUND, __VA_ARGS__) == NVML_SUCCESS)
#define BUS_ID "%04x:%02x:%02x.0"

struct links {
    unsigned count;
    struct far_end {
        struct pci_address address;
        unsigned links;
    } ends[NVML_NVLINK_MAX_LINKS];
};

static void add_link(struct links *links, struct pci_address address)
{
    struct far_end *end = links->ends;
    while (end < links->ends + links->count && memcmp(&end->address, &address, sizeof address) != 0)
        end++;
    links->count += end == links->ends + links->count;
    *end = (struct far_end){address, end->links + 1};
}

/* NCCL has loaded and started NVML by now. */
static void find_links(const char *bus_id, struct links *links)
{
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!nvml)
        return;
    nvmlDevice_t device;
    bool is_found = NVML(nvmlDeviceGetHandleByPciBusId_v2, bus_id, &device);
    for (unsigned link = 0; is_found && link < NVML_NVLINK_MAX_LINKS; link++) {
        nvmlEnableState_t state;
        nvmlIntNvLinkDeviceType_t type;
        nvmlPciInfo_t far;
        if (NVML(nvmlDeviceGetNvLinkRemoteDeviceType, device, link, &type) && type == NVML_NVLINK_DEVICE_TYPE_GPU &&
            NVML(nvmlDeviceGetNvLinkState, device, link, &state) && state == NVML_FEATURE_ENABLED &&
            NVML(nvmlDeviceGetNvLinkRemotePciInfo_v2, device, link, &far))
            add_link(links, (struct pci_address){far.domain, far.bus, far.device});
    }
    dlclose(nvml);
}

/* NCCL fills in the rest, and joins the files of a host's ranks. */
static bool write_links(int fd, const char *bus_id, const struct links *links)
{
    bool written = dprintf(fd, "<system version=\"1\"><cpu numaid=\"-1\"><pci busid=\"%s\"><gpu>\n", bus_id) > 0;
    for (const struct far_end *end = links->ends; end < links->ends + links->count; end++)
        written &= dprintf(fd, "<nvlink target=\"" BUS_ID "\" count=\"%u\" tclass=\"0x030200\"/>\n",
                           end->address.domain, end->address.bus, end->address.device, end->links) > 0;
    return written && dprintf(fd, "</gpu></pci></cpu></system>\n") > 0;
}

const char *links_describe(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards each device's `links_path` */
    const struct context *context = session_ready ? context_current() : NULL;
    if (!context)
        return NULL;
    struct device *device = &devices[context->device];
    char bus_id[32];
    snprintf(bus_id, sizeof bus_id, BUS_ID, device->values[CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID],
             device->values[CU_DEVICE_ATTRIBUTE_PCI_BUS_ID], device->values[CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID]);
    struct links links = {0};
    find_links(bus_id, &links);
    if (!links.count)
        return NULL;
    pthread_mutex_lock(&lock);
    if (!*device->links_path) {
        int fd = memfd_create("yonder-links", MFD_CLOEXEC);
        if (fd >= 0 && write_links(fd, bus_id, &links)) {
            snprintf(device->links_path, sizeof device->links_path, "/proc/self/fd/%d", fd);
        } else {
            log_warn("cannot describe the NVLinks of %s to NCCL: %m. Set NCCL_PROTO=^LL128 for all ranks.", bus_id);
            close(fd);
        }
    }
    const char *path = *device->links_path ? device->links_path : NULL;
    pthread_mutex_unlock(&lock);
    return path;
}
