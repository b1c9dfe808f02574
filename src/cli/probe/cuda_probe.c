#include "cli/probe/cuda_probe.h"

#include "base/layout.h"
#include "base/log.h"
#include "cli/support/timing.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { BURST = 1000 };

#define FUNCTIONS(X)                                                                                                   \
    X(cuGetErrorName)                                                                                                  \
    X(cuInit)                                                                                                          \
    X(cuDeviceGet)                                                                                                     \
    X(cuDeviceGetName)                                                                                                 \
    X(cuDevicePrimaryCtxRetain)                                                                                        \
    X(cuCtxSetCurrent)                                                                                                 \
    X(cuModuleLoadData)                                                                                                \
    X(cuModuleGetFunction)                                                                                             \
    X(cuLaunchKernel)                                                                                                  \
    X(cuStreamSynchronize)                                                                                             \
    X(cuMemAlloc)                                                                                                      \
    X(cuMemAllocHost)                                                                                                  \
    X(cuMemcpyHtoD)                                                                                                    \
    X(cuMemcpyDtoH)

/* cuda.h turns some names into those of their newest variants, so they are expanded before they are quoted. */
#define QUOTE(name) #name
#define DECLARE(name) __typeof__(name) *name;
#define RESOLVE(name) found = found && (probe->name = dlsym(library, QUOTE(name)));
#define CALL(name, ...) succeeded(probe, #name, probe->name(__VA_ARGS__))

struct cuda_probe {
    FUNCTIONS(DECLARE)
    char device_name[128];
    CUfunction kernel;
    CUdeviceptr device_memory;
    void *pageable, *pinned;
    /* The step being timed. */
    void *host;
    size_t size;
    double calling, total;
};

static const char empty_kernel[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                                   ".visible .entry empty(.param .u64 unused)\n{\n    ret;\n}\n";

static bool succeeded(const struct cuda_probe *probe, const char *call, CUresult result)
{
    const char *name = "an unknown error";
    if (result != CUDA_SUCCESS) {
        probe->cuGetErrorName(result, &name);
        log_error("%s failed with %s. %s", call, name,
                  result == CUDA_ERROR_OUT_OF_MEMORY ? "Give a smaller --largest." : "See the server's log.");
    }
    return result == CUDA_SUCCESS;
}

static bool load_client(struct cuda_probe *probe)
{
    char path[PATH_MAX];
    layout_path(LAYOUT_CLIENT_FOLDER "/libcuda.so.1", path);
    void *library = dlopen(path, RTLD_NOW);
    bool found = library != NULL;
    FUNCTIONS(RESOLVE)
    if (!found)
        log_error("cannot load the client: %s. Build or install Yonder again.", dlerror());
    return found;
}

struct cuda_probe *cuda_probe_create(size_t largest)
{
    struct cuda_probe *probe = calloc(1, sizeof *probe);
    if (!probe || !(probe->pageable = malloc(largest))) {
        log_error("there is no memory for a copy of %zu bytes. Give a smaller --largest.", largest);
        free(probe);
        return NULL;
    }
    CUdevice device;
    CUcontext context;
    CUmodule module;
    if (load_client(probe) && CALL(cuInit, 0) && CALL(cuDeviceGet, &device, 0) &&
        CALL(cuDeviceGetName, probe->device_name, sizeof probe->device_name - 1, device) &&
        CALL(cuDevicePrimaryCtxRetain, &context, device) && CALL(cuCtxSetCurrent, context) &&
        CALL(cuModuleLoadData, &module, empty_kernel) && CALL(cuModuleGetFunction, &probe->kernel, module, "empty") &&
        CALL(cuMemAlloc, &probe->device_memory, largest) && CALL(cuMemAllocHost, &probe->pinned, largest))
        return probe;
    cuda_probe_destroy(probe);
    return NULL;
}

/* The context and device memory are not freed: the server frees them when this process ends. */
void cuda_probe_destroy(struct cuda_probe *probe)
{
    if (probe)
        free(probe->pageable);
    free(probe);
}

const char *cuda_probe_device_name(const struct cuda_probe *probe)
{
    return probe->device_name;
}

static bool launch(struct cuda_probe *probe)
{
    void *arguments[] = {&probe->device_memory};
    return CALL(cuLaunchKernel, probe->kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
}

static bool launch_and_wait(void *context)
{
    struct cuda_probe *probe = context;
    return launch(probe) && CALL(cuStreamSynchronize, NULL);
}

double cuda_probe_launch_and_wait(struct cuda_probe *probe)
{
    return launch_and_wait(probe) ? timing_median(launch_and_wait, probe) : -1;
}

static bool launch_burst(void *context)
{
    struct cuda_probe *probe = context;
    double start = timing_now();
    for (int i = 0; i < BURST; i++)
        if (!launch(probe))
            return false;
    probe->calling += timing_now() - start;
    bool done = CALL(cuStreamSynchronize, NULL);
    probe->total += timing_now() - start;
    return done;
}

double cuda_probe_launch_burst(struct cuda_probe *probe, double *calling)
{
    probe->calling = probe->total = 0;
    double each = timing_median(launch_burst, probe) / BURST;
    *calling = each * probe->calling / probe->total;
    return each;
}

/* A copy from pageable memory may return before it has arrived, hence the wait. */
static bool copy_up(void *context)
{
    struct cuda_probe *probe = context;
    return CALL(cuMemcpyHtoD, probe->device_memory, probe->host, probe->size) && CALL(cuStreamSynchronize, NULL);
}

static bool copy_down(void *context)
{
    struct cuda_probe *probe = context;
    return CALL(cuMemcpyDtoH, probe->host, probe->device_memory, probe->size);
}

static uint32_t word_at(size_t index, uint32_t seed)
{
    return ((uint32_t)index + seed) * 2654435761U;
}

bool cuda_probe_copies(struct cuda_probe *probe, size_t size, bool pinned, double seconds[2])
{
    uint32_t *words = probe->host = pinned ? probe->pinned : probe->pageable;
    probe->size = size;
    uint32_t seed = (uint32_t)size + pinned; /* so that an earlier copy's bytes do not pass for this one's */
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = word_at(i, seed);
    if ((seconds[DIRECTION_UP] = timing_median(copy_up, probe)) < 0)
        return false;
    memset(words, 0, size);
    if ((seconds[DIRECTION_DOWN] = timing_median(copy_down, probe)) < 0)
        return false;
    for (size_t i = 0; i < size / sizeof *words; i++) {
        if (words[i] != word_at(i, seed)) {
            log_error("a copy of %zu bytes came back changed at byte %zu. Do not use this server; report the fault.",
                      size, i * sizeof *words);
            return false;
        }
    }
    return true;
}
