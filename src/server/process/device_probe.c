#include "server/process/device_probe.h"

#include "base/layout.h"
#include "base/os/dynamic.h"
#include "link/link.h"
#include "server/process/spawn.h"
#include "wire/oldest_driver.h"

#include <assert.h>
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_S = 120 };

static_assert(sizeof(struct inventory) < 65536, "it must fit a socket's buffer");

#define CUDA(...) DYNAMIC_CALL(driver, CUDA_ERROR_NOT_FOUND, __VA_ARGS__)

static CUresult describe(void *driver, CUdevice device, struct device_facts *facts)
{
    CUuuid uuid = {0};
    size_t memory = 0;
    CUresult result = CUDA(cuDeviceGetName, facts->name, sizeof facts->name - 1, device);
    if (result == CUDA_SUCCESS)
        result = CUDA(cuDeviceTotalMem_v2, &memory, device);
    if (result == CUDA_SUCCESS)
        result = CUDA(cuDeviceGetUuid_v2, &uuid, device);
    if (result == CUDA_SUCCESS)
        result = CUDA(cuDeviceGetAttribute, &facts->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    if (result == CUDA_SUCCESS)
        result = CUDA(cuDeviceGetAttribute, &facts->minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    facts->memory = memory;
    char *end = facts->uuid;
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        end += snprintf(end, 4, i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", (unsigned char)uuid.bytes[i]);
    return result;
}

static bool can_access(void *driver, CUdevice device, CUdevice peer)
{
    int can = 0;
    return CUDA(cuDeviceCanAccessPeer, &can, device, peer) == CUDA_SUCCESS && can;
}

/* A device joins the first set of earlier ones that are all its peers, or else begins a set. */
static unsigned find_first_peer(void *driver, const struct device_facts *earlier, int device)
{
    for (int first = 0; first < device; first++) {
        bool joins = earlier[first].first_peer == (unsigned)first;
        for (int other = first; joins && other < device; other++)
            joins = earlier[other].first_peer != (unsigned)first ||
                    (can_access(driver, device, other) && can_access(driver, other, device));
        if (joins)
            return (unsigned)first;
    }
    return (unsigned)device;
}

static void probe(const char *driver_path, struct inventory *inventory)
{
    void *driver = dlopen(driver_path, RTLD_NOW);
    if (!driver) {
        snprintf(inventory->text, sizeof inventory->text, "%.170s is not installed", driver_path);
        return;
    }
    int version = 0, count = 0;
    if (CUDA(cuDriverGetVersion, &version) == CUDA_SUCCESS && version < OLDEST_DRIVER) {
        inventory->too_old = true;
        snprintf(inventory->text, sizeof inventory->text,
                 "NVIDIA's driver here is for CUDA %d.%d, and serving takes one for " OLDEST_DRIVER_TEXT " or later",
                 version / 1000, version % 1000 / 10);
        return;
    }
    CUresult result = CUDA(cuInit, 0);
    if (result == CUDA_SUCCESS)
        result = CUDA(cuDeviceGetCount, &count);
    if (result == CUDA_SUCCESS && count == 0)
        result = CUDA_ERROR_NO_DEVICE;
    if (count > ACCOUNT_MAX_DEVICES)
        count = ACCOUNT_MAX_DEVICES;
    for (int device = 0; device < count && result == CUDA_SUCCESS; device++) {
        result = describe(driver, device, &inventory->devices[device]);
        inventory->devices[device].first_peer = find_first_peer(driver, inventory->devices, device);
    }
    const char *first = inventory->devices[0].name;
    if (result != CUDA_SUCCESS)
        snprintf(inventory->text, sizeof inventory->text, "the driver reports CUDA error %d", result);
    else if (count == 1)
        snprintf(inventory->text, sizeof inventory->text, "%s", first);
    else
        snprintf(inventory->text, sizeof inventory->text, "%d GPUs (the first is %s)", count, first);
    inventory->count = result == CUDA_SUCCESS ? (unsigned)count : 0;
}

int inventory_probe_main(const char *driver_path)
{
    alarm(PATIENCE_S);
    static struct inventory inventory;
    probe(driver_path, &inventory);
    _exit(write(LINK_CONTROL_FD, &inventory, sizeof inventory) != sizeof inventory);
}

void inventory_take(enum device kind, struct inventory *out)
{
    char driver[PATH_MAX] = "libcuda.so.1";
    if (kind == DEVICE_CPU)
        layout_path(LAYOUT_CPU_DRIVER, driver);
    int channel;
    ssize_t size = 0;
    pid_t child = spawn_with_channel((char *[]){"/proc/self/exe", DEVICE_PROBE_COMMAND, driver, NULL}, NULL, &channel);
    if (child > 0) {
        waitpid(child, NULL, 0);
        size = recv(channel, out, sizeof *out, MSG_DONTWAIT);
        close(channel);
    }
    if (size != sizeof *out)
        *out = (struct inventory){.text = "the driver crashed or did not answer"};
    out->kind = out->count ? kind : DEVICE_NONE;
    if (out->kind == DEVICE_CPU)
        snprintf(out->text, sizeof out->text, "the CPU device");
}
