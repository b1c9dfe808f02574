#include "worker/checkpoint/gauge.h"

#include "base/log.h"
#include "base/os/dynamic.h"
#include "base/text.h"
#include "link/link.h"
#include "worker/checkpoint/child.h"
#include "worker/core/driver.h"

#include <dlfcn.h>
#include <nvml.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_S = 20 };

static char device_uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
static pid_t child;
static int channel;

static bool name_device(void)
{
    CUuuid uuid;
    if (driver.cuDeviceGetUuid_v2(&uuid, 0))
        return false;
    text_append(device_uuid, sizeof device_uuid, "GPU");
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        text_append(device_uuid, sizeof device_uuid, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
                    (unsigned char)uuid.bytes[i]);
    return true;
}

static bool start(void)
{
    int ends[2];
    if ((!*device_uuid && !name_device()) || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    pid_t started = child_start(GAUGE_ROLE, device_uuid, ends[1]);
    close(ends[1]);
    if (started < 0) {
        log_debug("worker %d cannot start a process: %s.", getpid(), strerror(-started));
        close(ends[0]);
        return false;
    }
    child = started;
    channel = ends[0];
    return true;
}

void gauge_stop(void)
{
    if (!child)
        return;
    close(channel);
    waitpid(child, NULL, 0);
    child = 0;
}

bool gauge_read(uint64_t *free_bytes)
{
    if (!child && !start())
        return false;
    bool is_read = send(channel, "", 1, MSG_NOSIGNAL) == 1 &&
                   recv(channel, free_bytes, sizeof *free_bytes, 0) == sizeof *free_bytes;
    if (!is_read)
        gauge_stop();
    return is_read;
}

/* ---- The child */

#define NVML(...) DYNAMIC_CALL(nvml, NVML_ERROR_FUNCTION_NOT_FOUND, __VA_ARGS__)

/* The CPU device is its own NVML. */
static void *load_nvml(const char *driver_path)
{
    void *library = dlopen(driver_path, RTLD_NOW);
    return library && dlsym(library, "nvmlInit_v2") ? library : dlopen("libnvidia-ml.so.1", RTLD_NOW);
}

int gauge_main(const char *driver_path, const char *uuid)
{
    alarm(PATIENCE_S);
    void *nvml = load_nvml(driver_path);
    nvmlDevice_t device = NULL;
    nvmlReturn_t result = nvml ? NVML(nvmlInit_v2) : NVML_ERROR_LIBRARY_NOT_FOUND;
    if (!result)
        result = NVML(nvmlDeviceGetHandleByUUID, uuid, &device);
    while (!result) {
        alarm(0);
        if (recv(LINK_CONTROL_FD, &(char){0}, 1, 0) != 1)
            return 0;
        alarm(PATIENCE_S);
        nvmlMemory_t memory;
        if (!(result = NVML(nvmlDeviceGetMemoryInfo, device, &memory)))
            send(LINK_CONTROL_FD, &(uint64_t){memory.free}, sizeof(uint64_t), MSG_NOSIGNAL);
    }
    log_debug("NVML gives error %d for the free memory of %s.", result, uuid);
    return 1;
}
