/* How near a GPU is to other GPUs, and to the CPUs and memory of the program's machine.
 *
 * A GPU across a network is equally far from every CPU and memory node of this machine. So its affinity is all those
 * that the program may use, and a program that binds itself to them keeps whatever binding its scheduler gave it. */
#include "generated/nvml_remote.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* The most CPUs that Linux can be built for, which is also more than the most memory nodes. */
enum { MOST_BITS = 8192, WORD_BITS = sizeof(unsigned long) * CHAR_BIT };

struct mask {
    unsigned long words[MOST_BITS / WORD_BITS];
};

/* ---- CPUs and memory */

/* Those of the process's first thread, so that every thread gets the same answer. */
static bool read_cpus(struct mask *mask)
{
    return sched_getaffinity(getpid(), sizeof *mask, (cpu_set_t *)mask) == 0;
}

/* From /proc, since containers often forbid get_mempolicy. A kernel that lists no nodes has all memory in node 0. */
static bool read_nodes(struct mask *mask)
{
    static const char label[] = "Mems_allowed_list:";
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return false;
    *mask = (struct mask){{1}};
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, status) > 0;) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        mask->words[0] = 0;
        char *at = line + strlen(label) - 1;
        do {
            unsigned long first = strtoul(at + 1, &at, 10), last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
            for (unsigned long node = first; node <= last && node < MOST_BITS; node++)
                mask->words[node / WORD_BITS] |= 1UL << node % WORD_BITS;
        } while (*at == ',');
    }
    free(line);
    fclose(status);
    return true;
}

static nvmlReturn_t give_mask(bool (*read_mask)(struct mask *), nvmlDevice_t device, unsigned word_count,
                              unsigned long *words, nvmlAffinityScope_t scope)
{
    bool is_scope = scope == NVML_AFFINITY_SCOPE_NODE || scope == NVML_AFFINITY_SCOPE_SOCKET;
    nvmlReturn_t result = session_check_device(device, word_count && words && is_scope);
    if (result != NVML_SUCCESS)
        return result;
    struct mask mask;
    if (!read_mask(&mask))
        return NVML_ERROR_UNKNOWN;
    for (unsigned i = 0; i < word_count; i++)
        words[i] = i < MOST_BITS / WORD_BITS ? mask.words[i] : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned cpuSetSize, unsigned long *cpuSet)
{
    return give_mask(read_cpus, device, cpuSetSize, cpuSet, NVML_AFFINITY_SCOPE_NODE);
}

nvmlReturn_t nvmlDeviceGetCpuAffinityWithinScope(nvmlDevice_t device, unsigned cpuSetSize, unsigned long *cpuSet,
                                                 nvmlAffinityScope_t scope)
{
    return give_mask(read_cpus, device, cpuSetSize, cpuSet, scope);
}

nvmlReturn_t nvmlDeviceGetMemoryAffinity(nvmlDevice_t device, unsigned nodeSetSize, unsigned long *nodeSet,
                                         nvmlAffinityScope_t scope)
{
    return give_mask(read_nodes, device, nodeSetSize, nodeSet, scope);
}

static nvmlReturn_t bind_thread(const struct mask *mask)
{
    return sched_setaffinity(0, sizeof *mask, (const cpu_set_t *)mask) == 0 ? NVML_SUCCESS : NVML_ERROR_UNKNOWN;
}

nvmlReturn_t nvmlDeviceSetCpuAffinity(nvmlDevice_t device)
{
    struct mask mask;
    nvmlReturn_t result = nvmlDeviceGetCpuAffinity(device, MOST_BITS / WORD_BITS, mask.words);
    return result == NVML_SUCCESS ? bind_thread(&mask) : result;
}

/* The kernel leaves out the CPUs that do not exist or that the process's control group may not use. */
nvmlReturn_t nvmlDeviceClearCpuAffinity(nvmlDevice_t device)
{
    struct mask mask;
    memset(&mask, 0xff, sizeof mask);
    nvmlReturn_t result = session_check_device(device, true);
    return result == NVML_SUCCESS ? bind_thread(&mask) : result;
}

/* This asks which NUMA node the GPU's own memory is, as on Grace Hopper. A remote GPU is no node of this machine, and
 * NVML says that with this error. */
nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned *node)
{
    nvmlReturn_t result = session_check_device(device, node != NULL);
    return result == NVML_SUCCESS ? NVML_ERROR_NOT_SUPPORTED : result;
}

/* ---- Other GPUs */

/* False for an invalid handle too, which the forwarded call then refuses. */
static bool are_on_two_servers(nvmlDevice_t one, nvmlDevice_t other)
{
    struct device_location first = {0}, second = {0};
    return session_locate(one, &first) == NVML_SUCCESS && session_locate(other, &second) == NVML_SUCCESS &&
           first.server != second.server;
}

nvmlReturn_t nvmlDeviceOnSameBoard(nvmlDevice_t device1, nvmlDevice_t device2, int *onSameBoard)
{
    if (!are_on_two_servers(device1, device2))
        return remote_nvmlDeviceOnSameBoard(device1, device2, onSameBoard);
    if (!onSameBoard)
        return NVML_ERROR_INVALID_ARGUMENT;
    *onSameBoard = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t device1, nvmlDevice_t device2,
                                                 nvmlGpuTopologyLevel_t *pathInfo)
{
    if (!are_on_two_servers(device1, device2))
        return remote_nvmlDeviceGetTopologyCommonAncestor(device1, device2, pathInfo);
    if (!pathInfo)
        return NVML_ERROR_INVALID_ARGUMENT;
    *pathInfo = NVML_TOPOLOGY_SYSTEM; /* the farthest that NVML can say */
    return NVML_SUCCESS;
}

/* NCCL asks this of every pair of GPUs when it starts, and gives up on an error. */
nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device1, nvmlDevice_t device2, nvmlGpuP2PCapsIndex_t p2pIndex,
                                    nvmlGpuP2PStatus_t *p2pStatus)
{
    if (!are_on_two_servers(device1, device2))
        return remote_nvmlDeviceGetP2PStatus(device1, device2, p2pIndex, p2pStatus);
    if (!p2pStatus || p2pIndex >= NVML_P2P_CAPS_INDEX_UNKNOWN)
        return NVML_ERROR_INVALID_ARGUMENT;
    *p2pStatus = NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

/* Lists the GPUs that are within `level` of `center`, or all if that is null. A count of 0 asks only for their number.
 */
static nvmlReturn_t list_gpus(nvmlDevice_t center, nvmlGpuTopologyLevel_t level, unsigned *count, nvmlDevice_t *devices)
{
    unsigned found = 0;
    nvmlDevice_t device;
    for (unsigned i = 0; session_device_at(i, &device) == NVML_SUCCESS; i++) {
        if (device == center)
            continue;
        nvmlGpuTopologyLevel_t distance = level;
        nvmlReturn_t result = center ? nvmlDeviceGetTopologyCommonAncestor(center, device, &distance) : NVML_SUCCESS;
        if (result != NVML_SUCCESS)
            return result;
        if (distance <= level && found++ < *count)
            devices[found - 1] = device;
    }
    *count = *count ? MIN(*count, found) : found;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTopologyNearestGpus(nvmlDevice_t device, nvmlGpuTopologyLevel_t level, unsigned *count,
                                              nvmlDevice_t *deviceArray)
{
    nvmlReturn_t result =
        session_check_device(device, level <= NVML_TOPOLOGY_SYSTEM && count && (deviceArray || !*count));
    return result == NVML_SUCCESS ? list_gpus(device, level, count, deviceArray) : result;
}

nvmlReturn_t nvmlSystemGetTopologyGpuSet(unsigned cpuNumber, unsigned *count, nvmlDevice_t *deviceArray)
{
    bool is_cpu = cpuNumber < sysconf(_SC_NPROCESSORS_CONF);
    nvmlReturn_t result = session_check(is_cpu && count && (deviceArray || !*count));
    return result == NVML_SUCCESS ? list_gpus(NULL, NVML_TOPOLOGY_SYSTEM, count, deviceArray) : result;
}
