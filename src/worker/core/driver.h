/* The driver that this worker has loaded: NVIDIA's or the CPU device. */
#pragma once

#include "base/mapping_hint.h"
#include "generated/driver.h"

struct driver_symbol {
    const char *name;
    size_t offset;
};

/* A function that the driver lacks returns CUDA_ERROR_NOT_SUPPORTED. */
extern struct driver driver;
extern const struct driver_symbol driver_symbols[];

/* Null but for the CPU device, whose contexts do not take turns as a GPU's do. */
extern void (*driver_pause_kernels)(bool pause);

/* Null but for the CPU device: whether a loaded kernel has a loop that can see other work's progress. */
extern bool (*driver_kernel_polls)(CUfunction function);

/* Null but for the CPU device: tells it where this thread's next mappings are to lie, until it is given null. */
extern void (*driver_hint_mapping)(struct mapping_hint *hint);

/* Null but for the CPU device: tells it where to map kernels' heaps from now on, and whom to tell of each. */
extern void (*driver_watch_heaps)(uint64_t address, void (*tell)(struct heap_report report));

/* Loads the library, but does not call cuInit. Logs a failure. */
bool driver_load(const char *path);

/* Whether the driver has the function. A handler must ask before it relies on one that is newer than
 * OLDEST_DRIVER, unless the client has called for that very function. */
#define DRIVER_HAS(name) ((void *)driver.name != (void *)driver_absent)
CUresult driver_absent(void);

/* Set around calls that the worker expects to fail, such as a search for the end of a list. What the driver logs about
 * those is not the program's business. */
extern _Thread_local bool driver_probing;
