#include "nvml/smi/processes.h"

#include "nvml/smi/fail.h"
#include "nvml/smi/field.h"

#include <stdio.h>

void processes_read(nvmlDevice_t device, struct process_list *list)
{
    list->count = QUERY_MAX_PROCESSES;
    nvmlReturn_t result = field_check(nvmlDeviceGetComputeRunningProcesses_v3(device, &list->count, list->each));
    if (result != NVML_SUCCESS)
        FAIL(EXIT_OTHER, "cannot list the processes: %s. Check the server.", nvmlErrorString(result));
}

struct process_name processes_name(unsigned pid)
{
    struct process_name name;
    nvmlReturn_t result = nvmlSystemGetProcessName(pid, name.text, sizeof name.text);
    if (result != NVML_SUCCESS)
        snprintf(name.text, sizeof name.text, "[%s]", nvmlErrorString(result));
    field_make_printable(name.text);
    return name;
}
