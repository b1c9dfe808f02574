/* The processes on a GPU, as nvidia-smi shows them. */
#pragma once

#include "nvml/protocol/query.h"

#include <limits.h>

struct process_list {
    unsigned count;
    nvmlProcessInfo_v2_t each[QUERY_MAX_PROCESSES];
};

/* Ends the program if the list cannot be read, since an empty one would say that the GPU is free. */
void processes_read(nvmlDevice_t device, struct process_list *list);

struct process_name {
    char text[PATH_MAX];
};

/* Fit for a terminal. It is the error's text if the process has just ended. */
struct process_name processes_name(unsigned pid);
