/* A driver and its CUPTI in one library, written against NVIDIA's headers, for a worker to load. The driver is the CPU
 * device, which this is linked with. Each kernel is said to take 7 us, and a graph to hold two kernels that overlap
 * and a copy between devices. */
#include <cuda.h>
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

union record {
    CUpti_Activity any;
    CUpti_ActivityKernel10 kernel;
    CUpti_ActivityMemset4 memset;
    CUpti_ActivityMemcpyPtoP4 peer;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_CallbackFunc callback;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static bool callbacks[CUPTI_DRIVER_TRACE_CBID_SIZE], kinds[CUPTI_ACTIVITY_KIND_COUNT];
static uint8_t *buffer;
static size_t size, used;
static uint32_t correlation = UINT32_MAX - 5000; /* so that it wraps */

CUptiResult cuptiGetTimestamp(uint64_t *timestamp)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *timestamp = now.tv_sec * 1000000000ULL + now.tv_nsec;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc function, void *userdata)
{
    (void)userdata;
    *subscriber = (CUpti_SubscriberHandle)&callback;
    callback = function;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain,
                                CUpti_CallbackId cbid)
{
    if (subscriber != (void *)&callback || domain != CUPTI_CB_DOMAIN_DRIVER_API || cbid >= CUPTI_DRIVER_TRACE_CBID_SIZE)
        return CUPTI_ERROR_INVALID_PARAMETER;
    callbacks[cbid] = enable;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requested,
                                           CUpti_BuffersCallbackCompleteFunc completed)
{
    request = requested;
    complete = completed;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    kinds[kind] = true;
    return getenv("CUPTI_FAILS") ? CUPTI_ERROR_NOT_COMPATIBLE : CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
    kinds[kind] = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    (void)flag;
    pthread_mutex_lock(&lock);
    if (buffer)
        complete(NULL, 0, buffer, size, used);
    buffer = NULL;
    used = 0;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *bytes, size_t valid, CUpti_Activity **record)
{
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(union record) : bytes;
    *record = (CUpti_Activity *)next;
    return next < bytes + valid ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped)
{
    (void)context, (void)stream;
    *dropped = 0;
    return CUPTI_SUCCESS;
}

/* ---- The driver */

static void add(union record record)
{
    pthread_mutex_lock(&lock);
    if (kinds[record.any.kind] && !buffer)
        request(&buffer, &size, &(size_t){0});
    if (kinds[record.any.kind] && used + sizeof record <= size) {
        memcpy(buffer + used, &record, sizeof record);
        used += sizeof record;
    }
    pthread_mutex_unlock(&lock);
}

/* Returns the time. */
static uint64_t enter(CUpti_CallbackId id)
{
    CUpti_CallbackData data = {.callbackSite = CUPTI_API_ENTER, .correlationId = correlation += 1000};
    if (callbacks[id])
        callback(NULL, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
    uint64_t now;
    cuptiGetTimestamp(&now);
    return now;
}

static void add_kernel(const char *name, uint64_t start, uint32_t number)
{
    add((union record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                  .start = start,
                                  .end = start + 7000,
                                  .correlationId = number,
                                  .name = name,
                                  .gridX = 11,
                                  .blockZ = 12,
                                  .registersPerThread = 13,
                                  .staticSharedMemory = 10,
                                  .dynamicSharedMemory = 4}});
}

CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **parameters, void **extra)
{
    const char *name = NULL;
    CUstreamCaptureStatus capturing = CU_STREAM_CAPTURE_STATUS_NONE;
    uint64_t now = enter(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
    cuStreamIsCapturing(stream, &capturing);
    if (cuFuncGetName(&name, f))
        cuKernelGetName(&name, (CUkernel)f);
    if (!capturing) {
        add_kernel(name, now, correlation);
        add_kernel("the worker's own", now, correlation + 1);
    }
    return NEXT(cuLaunchKernel)(f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    uint64_t now = enter(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch);
    add_kernel("left", now, correlation);
    add_kernel("right", now + 1000, correlation);
    add((union record){.peer = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2,
                                .srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_ARRAY,
                                .bytes = 55,
                                .start = now + 9000,
                                .end = now + 9500,
                                .correlationId = correlation}});
    add((union record){.memset = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, .correlationId = correlation}}); /* unfinished */
    return NEXT(cuGraphLaunch)(exec, stream);
}
