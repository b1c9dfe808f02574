/* The processes on a GPU: those of the program's own lease on this machine, under the ids that they have here. */
#include "base/os/pid_namespace.h"
#include "generated/nvml_remote.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

/* The values of a detail list's `mode`. Only compute processes can be on a remote GPU, so the other lists are empty. */
enum list { COMPUTE, GRAPHICS, MPS };

struct processes {
    unsigned count;
    nvmlProcessInfo_v2_t each[QUERY_MAX_PROCESSES];
};

/* A worker outlives its client for a moment. With a local driver, a process that has ended is in no list. */
static bool is_alive(unsigned pid)
{
    return (pid_t)pid > 0 && (kill((pid_t)pid, 0) == 0 || errno != ESRCH);
}

/* Reads a list. If it does not fit into `*count` elements at `array`, this is an error; either way `*count` becomes its
 * length. */
static nvmlReturn_t read_list(nvmlDevice_t device, enum list list, unsigned *count, const void *array,
                              struct processes *out)
{
    out->count = 0;
    unsigned listed = list == COMPUTE ? QUERY_MAX_PROCESSES : 0;
    nvmlReturn_t result = session_check_device(device, count && (array || !*count));
    if (result == NVML_SUCCESS && listed)
        result = remote_yonderListProcesses(device, pid_namespace_id(), &listed, out->each);
    if (result != NVML_SUCCESS)
        return result;
    for (unsigned i = 0; i < MIN(listed, QUERY_MAX_PROCESSES); i++)
        if (is_alive(out->each[i].pid))
            out->each[out->count++] = out->each[i];
    result = out->count <= *count ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
    *count = out->count;
    return result;
}

static nvmlReturn_t list_v1(nvmlDevice_t device, enum list list, unsigned *count, nvmlProcessInfo_v1_t *infos)
{
    struct processes processes;
    nvmlReturn_t result = read_list(device, list, count, infos, &processes);
    for (unsigned i = 0; result == NVML_SUCCESS && i < processes.count; i++)
        infos[i] = (nvmlProcessInfo_v1_t){processes.each[i].pid, processes.each[i].usedGpuMemory};
    return result;
}

static nvmlReturn_t list_v2(nvmlDevice_t device, enum list list, unsigned *count, nvmlProcessInfo_v2_t *infos)
{
    struct processes processes;
    nvmlReturn_t result = read_list(device, list, count, infos, &processes);
    for (unsigned i = 0; result == NVML_SUCCESS && i < processes.count; i++)
        infos[i] = processes.each[i];
    return result;
}

/* Defines the three versions of the function that gives a list. The last two have the same structure. */
#define DEFINE_LIST(name, list)                                                                                        \
    nvmlReturn_t name(nvmlDevice_t device, unsigned *infoCount, nvmlProcessInfo_v1_t *infos)                           \
    {                                                                                                                  \
        return list_v1(device, list, infoCount, infos);                                                                \
    }                                                                                                                  \
    nvmlReturn_t name##_v2(nvmlDevice_t device, unsigned *infoCount, nvmlProcessInfo_v2_t *infos)                      \
    {                                                                                                                  \
        return list_v2(device, list, infoCount, infos);                                                                \
    }                                                                                                                  \
    nvmlReturn_t name##_v3(nvmlDevice_t device, unsigned *infoCount, nvmlProcessInfo_v2_t *infos)                      \
    {                                                                                                                  \
        return list_v2(device, list, infoCount, infos);                                                                \
    }

DEFINE_LIST(nvmlDeviceGetComputeRunningProcesses, COMPUTE)
DEFINE_LIST(nvmlDeviceGetGraphicsRunningProcesses, GRAPHICS)
DEFINE_LIST(nvmlDeviceGetMPSComputeRunningProcesses, MPS)

/* Protected memory is not counted apart. It is given as 0, because pynvml fails on NVML_VALUE_NOT_AVAILABLE there. */
nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device, nvmlProcessDetailList_t *plist)
{
    nvmlReturn_t result = session_check(plist && plist->mode <= MPS);
    if (result != NVML_SUCCESS)
        return result;
    if (plist->version != nvmlProcessDetailList_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    struct processes processes;
    result = read_list(device, plist->mode, &plist->numProcArrayEntries, plist->procArray, &processes);
    for (unsigned i = 0; result == NVML_SUCCESS && i < processes.count; i++) {
        const nvmlProcessInfo_v2_t *each = &processes.each[i];
        plist->procArray[i] =
            (nvmlProcessDetail_v1_t){each->pid, each->usedGpuMemory, each->gpuInstanceId, each->computeInstanceId, 0};
    }
    return result;
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *utilization,
                                             unsigned *processSamplesCount, unsigned long long lastSeenTimeStamp)
{
    if (!processSamplesCount)
        return session_check(false);
    nvmlProcessUtilizationSample_t samples[QUERY_MAX_PROCESSES];
    unsigned count = QUERY_MAX_PROCESSES;
    nvmlReturn_t result = remote_yonderSampleProcesses(device, pid_namespace_id(), lastSeenTimeStamp, &count, samples);
    if (result != NVML_SUCCESS)
        return result;
    unsigned room = utilization ? *processSamplesCount : 0, alive = 0;
    for (unsigned i = 0; i < MIN(count, QUERY_MAX_PROCESSES); i++)
        if (is_alive(samples[i].pid) && alive++ < room)
            utilization[alive - 1] = samples[i];
    /* Callers ask for the number first, and then for the samples. The number that they get is the limit,
     * so that a sample which is taken between their two calls cannot make the second fail. */
    *processSamplesCount = alive > room ? QUERY_MAX_PROCESSES : alive;
    return !alive ? NVML_ERROR_NOT_FOUND : alive > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

/* The name is the first word of the process's command line, cut to fit. */
nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length)
{
    nvmlReturn_t result = session_check(name && length);
    if (result != NVML_SUCCESS)
        return result;
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? NVML_ERROR_NOT_FOUND : NVML_ERROR_NO_PERMISSION;
    ssize_t size = read(fd, name, length - 1);
    close(fd);
    name[MAX(size, 0)] = '\0';
    return size < 0 ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
}
