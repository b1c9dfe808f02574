/* The server says which processes the client may see, and which worker stands for each. The driver knows only workers,
 * so its figures for a worker are given to that worker's client. */
#include "nvml/worker/processes.h"

#include <sys/param.h>
#include <sys/stat.h>

/* The inode number that Linux gives its first PID namespace. */
static const ino_t first_pid_namespace = 0xeffffffc;

static const struct devices *devices;
static struct link_listener *listener;

/* In a container, a driver gives processes the ids that they have either there or on the host, and does not say which.
 * An id could then be some other tenant's, so the driver's figures for processes are used only on the host. */
static bool shares_driver_pids;

void processes_init(const struct devices *shown, struct link_listener *own_listener)
{
    devices = shown;
    listener = own_listener;
    struct stat namespace;
    shares_driver_pids = stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino == first_pid_namespace;
}

static nvmlReturn_t ask_server(nvmlDevice_t device, uint64_t pid_namespace, struct process_answer *answer)
{
    /* Without /proc the client cannot tell which processes are on its machine. */
    if (!pid_namespace)
        return NVML_ERROR_NOT_SUPPORTED;
    struct process_question question = {.pid_namespace = pid_namespace};
    while (devices->handles[question.device] != device)
        question.device++;
    return link_listener_list_processes(listener, &question, answer) == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_READY;
}

nvmlReturn_t yonderListProcesses(nvmlDevice_t device, unsigned long long pid_namespace, unsigned *count,
                                 nvmlProcessInfo_v2_t *processes)
{
    static struct process_answer answer;
    nvmlReturn_t result = count && processes ? ask_server(device, pid_namespace, &answer) : NVML_ERROR_INVALID_ARGUMENT;
    if (result != NVML_SUCCESS)
        return result;
    static nvmlProcessInfo_v2_t workers[QUERY_MAX_ELEMENTS];
    unsigned worker_count = QUERY_MAX_ELEMENTS;
    if (!shares_driver_pids || !answer.count ||
        NVML(devices, nvmlDeviceGetComputeRunningProcesses_v2, device, &worker_count, workers) != NVML_SUCCESS)
        worker_count = 0;
    *count = MIN(*count, answer.count);
    for (unsigned i = 0; i < *count; i++) {
        /* The driver's figure includes the context's own memory. Without it, there is what the lease was charged. */
        processes[i] = (nvmlProcessInfo_v2_t){0, answer.each[i].memory, UINT32_MAX, UINT32_MAX};
        for (unsigned j = 0; j < worker_count; j++)
            if (workers[j].pid == answer.each[i].worker_pid &&
                workers[j].usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE)
                processes[i] = workers[j];
        processes[i].pid = answer.each[i].client_pid;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t yonderSampleProcesses(nvmlDevice_t device, unsigned long long pid_namespace, unsigned long long since,
                                   unsigned *count, nvmlProcessUtilizationSample_t *samples)
{
    if (!shares_driver_pids)
        return NVML_ERROR_NOT_SUPPORTED;
    static struct process_answer answer;
    nvmlReturn_t result = count && samples ? ask_server(device, pid_namespace, &answer) : NVML_ERROR_INVALID_ARGUMENT;
    static nvmlProcessUtilizationSample_t all[QUERY_MAX_ELEMENTS];
    unsigned all_count = QUERY_MAX_ELEMENTS, given = 0;
    if (result == NVML_SUCCESS)
        result = NVML(devices, nvmlDeviceGetProcessUtilization, device, all, &all_count, since);
    if (result != NVML_SUCCESS)
        return result == NVML_ERROR_FUNCTION_NOT_FOUND ? NVML_ERROR_NOT_SUPPORTED : result;
    for (unsigned j = 0; j < all_count; j++)
        for (unsigned i = 0; i < answer.count && given < *count; i++)
            if (all[j].pid == answer.each[i].worker_pid) {
                samples[given] = all[j];
                samples[given++].pid = answer.each[i].client_pid;
            }
    *count = given;
    return NVML_SUCCESS;
}
