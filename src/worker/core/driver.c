#include "worker/core/driver.h"

#include "base/log.h"

#include <dlfcn.h>

struct driver driver;
void (*driver_pause_kernels)(bool pause);
bool (*driver_kernel_polls)(CUfunction function);
void (*driver_hint_mapping)(struct mapping_hint *hint);
void (*driver_watch_heaps)(uint64_t address, void (*tell)(struct heap_report report));
_Thread_local bool driver_probing;

CUresult driver_absent(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

bool driver_load(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        log_error("cannot load the driver: %s.", dlerror());
    for (const struct driver_symbol *symbol = driver_symbols; symbol->name; symbol++) {
        void *function = library ? dlsym(library, symbol->name) : NULL;
        *(void **)((char *)&driver + symbol->offset) = function ? function : (void *)driver_absent;
    }
    driver_pause_kernels = library ? dlsym(library, "yonder_pause_kernels") : NULL;
    driver_kernel_polls = library ? dlsym(library, "yonder_kernel_polls") : NULL;
    driver_hint_mapping = library ? dlsym(library, "yonder_hint_mapping") : NULL;
    driver_watch_heaps = library ? dlsym(library, "yonder_watch_heaps") : NULL;
    return library != NULL;
}
