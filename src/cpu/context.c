/* The context calls. They are above every folder because destroying a context destroys all that it owns. */
#include "cpu/core/context.h"
#include "cpu/core/device.h"
#include "cpu/core/pool.h"
#include "cpu/core/region.h"
#include "cpu/stream/capture.h"
#include "cpu/stream/stream.h"

#include <cudaProfiler.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREAD_STACK_BYTES = 512 * 1024, API_VERSION = 3020 };

static const size_t default_limits[CU_LIMIT_MAX] = {
    [CU_LIMIT_STACK_SIZE] = 1024,
    [CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20,
    [CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20,
    [CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH] = 2,
    [CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT] = 2048,
    [CU_LIMIT_MAX_L2_FETCH_GRANULARITY] = 64,
};

static struct CUctx_st primary;
static unsigned primary_flags; /* from cuDevicePrimaryCtxSetFlags; cuCtxSetFlags does not change these */
static unsigned primary_references;

static CUresult activate(CUcontext context)
{
    TRY(stream_create(context, CU_STREAM_DEFAULT, &context->legacy_stream));
    if (!context->object.kind)
        object_register(&context->object, OBJECT_CONTEXT);
    context->active = true;
    context->id = driver_new_id();
    context->error = CUDA_SUCCESS;
    context->failed = false;
    context->cache_config = CU_FUNC_CACHE_PREFER_NONE;
    context->heap.owner = context;
    memcpy(context->limits, default_limits, sizeof default_limits);
    return CUDA_SUCCESS;
}

static void deactivate(CUcontext context)
{
    /* Waiting releases the lock, so other threads may submit more work meanwhile. */
    while (context->active && streams_busy(context, false))
        streams_drain(context);
    if (!context->active)
        return;
    context->active = false;
    while (!LIST_EMPTY(&context->owned))
        LIST_FIRST(&context->owned)->destroy(LIST_FIRST(&context->owned));
    streams_destroy(context);
    regions_destroy(context);
    heap_reset(&context->heap);
}

static bool valid_flags(unsigned flags)
{
    unsigned policy = flags & CU_CTX_SCHED_MASK;
    return !(flags & ~CU_CTX_FLAGS_MASK) && !(policy & (policy - 1));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    DRIVER_ENTER();
    REQUIRE(context);
    TRY(device_check(device));
    if (!primary.active)
        TRY(activate(&primary));
    primary_references++;
    *context = &primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    if (!primary_references)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--primary_references == 0)
        deactivate(&primary);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    deactivate(&primary);
    primary.flags = primary_flags = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    REQUIRE(valid_flags(flags));
    primary.flags = primary_flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    REQUIRE(flags && active);
    *flags = primary_flags;
    *active = primary.active;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *out, CUctxCreateParams *params, unsigned flags, CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    REQUIRE(out && valid_flags(flags));
    if (params && params->execAffinityParams && params->numExecAffinityParams)
        return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
    if (params && params->cigParams)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUcontext context = calloc(1, sizeof *context);
    if (!context || activate(context) != CUDA_SUCCESS) {
        free(context);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    context->flags = flags;
    *out = context;
    return context_push(context);
}

CUresult cuCtxDestroy(CUcontext context)
{
    DRIVER_ENTER();
    REQUIRE(context);
    if (context == &primary || context_get_active(context, &context) != CUDA_SUCCESS)
        return CUDA_ERROR_INVALID_CONTEXT;
    deactivate(context);
    if (context_top() == context)
        context_pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    DRIVER_ENTER();
    REQUIRE(context);
    return object_is(context, OBJECT_CONTEXT) ? context_push(context) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    DRIVER_ENTER();
    if (!context_top())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
        *context = context_top();
    context_pop();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    DRIVER_ENTER();
    if (context && !object_is(context, OBJECT_CONTEXT))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context_top())
        context_pop();
    return context ? context_push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    DRIVER_ENTER();
    REQUIRE(context);
    *context = context_top();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context)
{
    DRIVER_ENTER();
    REQUIRE(device);
    if (context || context_top() != &primary)
        TRY(context_get_active(context, &context));
    *device = 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return cuCtxGetDevice_v2(device, NULL);
}

CUresult cuCtxSynchronize_v2(CUcontext context)
{
    DRIVER_ENTER();
    TRY(context_get(context, &context));
    TRY(capture_forbid_in_context(context, false));
    TRY(streams_drain(context));
    pools_trim(false);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    DRIVER_ENTER();
    REQUIRE(id);
    TRY(context_get_active(context, &context));
    *id = context->id;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned *version)
{
    DRIVER_ENTER();
    REQUIRE(version);
    if (context_get_active(context, &context) != CUDA_SUCCESS)
        return CUDA_ERROR_INVALID_CONTEXT;
    *version = API_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    CONTEXT_ENTER();
    REQUIRE(flags);
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    CONTEXT_ENTER();
    REQUIRE(valid_flags(flags));
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit)
{
    CONTEXT_ENTER();
    REQUIRE(value && limit < CU_LIMIT_MAX);
    *value = context->limits[limit];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    CONTEXT_ENTER();
    REQUIRE(limit < CU_LIMIT_MAX);
    if (limit >= CU_LIMIT_PERSISTING_L2_CACHE_SIZE)
        return CUDA_ERROR_UNSUPPORTED_LIMIT;
    REQUIRE(limit != CU_LIMIT_STACK_SIZE || value <= MAX_THREAD_STACK_BYTES);
    REQUIRE(limit != CU_LIMIT_MAX_L2_FETCH_GRANULARITY || value <= 128);
    if (value > device_memory_bytes())
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* As in NVIDIA's driver, a heap that has been used cannot even be given the size that it has. */
    REQUIRE(limit != CU_LIMIT_MALLOC_HEAP_SIZE || heap_set_limit(&context->heap, value));
    context->limits[limit] = value;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCacheConfig(CUfunc_cache *config)
{
    CONTEXT_ENTER();
    REQUIRE(config);
    *config = context->cache_config;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCacheConfig(CUfunc_cache config)
{
    CONTEXT_ENTER();
    REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    context->cache_config = config;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetSharedMemConfig(CUsharedconfig *config)
{
    CONTEXT_ENTER();
    REQUIRE(config);
    *config = CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE;
    return CUDA_SUCCESS;
}

/* As on a GPU with a fixed bank size, this changes nothing. */
CUresult cuCtxSetSharedMemConfig(CUsharedconfig config)
{
    CONTEXT_ENTER();
    REQUIRE(config <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
    return CUDA_SUCCESS;
}

/* There is nothing to reset: the device reports that no L2 cache can be set aside for persisting accesses. */
CUresult cuCtxResetPersistingL2Cache(void)
{
    CONTEXT_ENTER();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    CONTEXT_ENTER();
    if (least)
        *least = 0;
    if (greatest)
        *greatest = DEVICE_GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    CONTEXT_ENTER();
    REQUIRE(peer && flags == 0);
    TRY(context_get_active(peer, &peer));
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
    CONTEXT_ENTER();
    REQUIRE(peer);
    TRY(context_get_active(peer, &peer));
    return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
}

/* No profiler can be attached, and without one these have no effect. */
CUresult cuProfilerStart(void)
{
    CONTEXT_ENTER();
    return CUDA_SUCCESS;
}

CUresult cuProfilerStop(void)
{
    CONTEXT_ENTER();
    return CUDA_SUCCESS;
}
