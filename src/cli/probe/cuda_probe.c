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
#define RESOLVE(name) found = found && (gauge->name = dlsym(library, QUOTE(name)));
#define CALL(name, ...) succeeded(gauge, #name, gauge->name(__VA_ARGS__))

struct gauge {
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

static bool succeeded(const struct gauge *gauge, const char *call, CUresult result)
{
    const char *name = "an unknown error";
    if (result != CUDA_SUCCESS) {
        gauge->cuGetErrorName(result, &name);
        log_error("%s failed with %s. %s", call, name,
                  result == CUDA_ERROR_OUT_OF_MEMORY ? "Give a smaller --largest." : "See the server's log.");
    }
    return result == CUDA_SUCCESS;
}

static bool load_client(struct gauge *gauge)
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

struct gauge *gauge_create(size_t largest)
{
    struct gauge *gauge = calloc(1, sizeof *gauge);
    if (!gauge || !(gauge->pageable = malloc(largest))) {
        log_error("there is no memory for a copy of %zu bytes. Give a smaller --largest.", largest);
        free(gauge);
        return NULL;
    }
    CUdevice device;
    CUcontext context;
    CUmodule module;
    if (load_client(gauge) && CALL(cuInit, 0) && CALL(cuDeviceGet, &device, 0) &&
        CALL(cuDeviceGetName, gauge->device_name, sizeof gauge->device_name - 1, device) &&
        CALL(cuDevicePrimaryCtxRetain, &context, device) && CALL(cuCtxSetCurrent, context) &&
        CALL(cuModuleLoadData, &module, empty_kernel) && CALL(cuModuleGetFunction, &gauge->kernel, module, "empty") &&
        CALL(cuMemAlloc, &gauge->device_memory, largest) && CALL(cuMemAllocHost, &gauge->pinned, largest))
        return gauge;
    gauge_destroy(gauge);
    return NULL;
}

/* What it holds on the server goes with this process. */
void gauge_destroy(struct gauge *gauge)
{
    if (gauge)
        free(gauge->pageable);
    free(gauge);
}

const char *gauge_device_name(const struct gauge *gauge)
{
    return gauge->device_name;
}

static bool launch(struct gauge *gauge)
{
    void *arguments[] = {&gauge->device_memory};
    return CALL(cuLaunchKernel, gauge->kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
}

static bool launch_and_wait(void *context)
{
    struct gauge *gauge = context;
    return launch(gauge) && CALL(cuStreamSynchronize, NULL);
}

double gauge_launch_and_wait(struct gauge *gauge)
{
    return launch_and_wait(gauge) ? timing_median(launch_and_wait, gauge) : -1;
}

static bool launch_burst(void *context)
{
    struct gauge *gauge = context;
    double start = timing_now();
    for (int i = 0; i < BURST; i++)
        if (!launch(gauge))
            return false;
    gauge->calling += timing_now() - start;
    bool done = CALL(cuStreamSynchronize, NULL);
    gauge->total += timing_now() - start;
    return done;
}

double gauge_launch_burst(struct gauge *gauge, double *calling)
{
    gauge->calling = gauge->total = 0;
    double each = timing_median(launch_burst, gauge) / BURST;
    *calling = each * gauge->calling / gauge->total;
    return each;
}

/* A copy from pageable memory may return before it has arrived, hence the wait. */
static bool copy_up(void *context)
{
    struct gauge *gauge = context;
    return CALL(cuMemcpyHtoD, gauge->device_memory, gauge->host, gauge->size) && CALL(cuStreamSynchronize, NULL);
}

static bool copy_down(void *context)
{
    struct gauge *gauge = context;
    return CALL(cuMemcpyDtoH, gauge->host, gauge->device_memory, gauge->size);
}

static uint32_t word_at(size_t index, uint32_t seed)
{
    return ((uint32_t)index + seed) * 2654435761U;
}

bool gauge_copies(struct gauge *gauge, size_t size, bool pinned, double seconds[2])
{
    uint32_t *words = gauge->host = pinned ? gauge->pinned : gauge->pageable;
    gauge->size = size;
    uint32_t seed = (uint32_t)size + pinned; /* so that an earlier copy's bytes do not pass for this one's */
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = word_at(i, seed);
    if ((seconds[DIRECTION_UP] = timing_median(copy_up, gauge)) < 0)
        return false;
    memset(words, 0, size);
    if ((seconds[DIRECTION_DOWN] = timing_median(copy_down, gauge)) < 0)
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
