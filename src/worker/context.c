#include "worker/context.h"

#include "worker/coherence.h"
#include "worker/conveyor.h"
#include "worker/delivery.h"
#include "worker/device.h"
#include "worker/job.h"
#include "worker/quota.h"
#include "worker/turns.h"
#include "worker/watch.h"

/* Counts what can change a thread's context behind its back. */
static _Atomic uint64_t epoch = 1;
static _Thread_local struct {
    CUcontext context;
    uint64_t epoch;
} entered;

/* The client counts references; the worker holds one for them all. The client makes these calls one at a time. */
static CUcontext primaries[DEVICE_LIMIT];
static atomic_int created, green_ever;

CUstreamCaptureMode context_set_capture_mode(CUstreamCaptureMode mode)
{
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

void context_prepare_thread(void)
{
    context_set_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
}

CUcontext context_enter(CUcontext context)
{
    CUcontext before = entered.context;
    uint64_t now = epoch;
    if (context != before || entered.epoch != now) {
        driver.cuCtxSetCurrent(context);
        entered.context = context;
        entered.epoch = now;
    }
    return before;
}

CUcontext context_of_stream(CUstream stream)
{
    CUcontext context = serving->stream ? serving->stream->context : serving->provenance.context;
    if (!context && serving->stream)
        driver.cuStreamGetCtx(stream, &context);
    return context;
}

CUdevice context_device(CUcontext context)
{
    CUdevice device = CU_DEVICE_INVALID;
    CUcontext before = context_enter(context);
    driver.cuCtxGetDevice(&device);
    context_enter(before);
    return device < DEVICE_LIMIT ? device : CU_DEVICE_INVALID;
}

CUresult context_mark(CUstream stream, CUevent *marker)
{
    CUcontext before = context_enter(context_of_stream(stream));
    CUresult result = driver.cuEventCreate(marker, CU_EVENT_DISABLE_TIMING);
    if (!result && (result = driver.cuEventRecord(*marker, stream)))
        driver.cuEventDestroy_v2(*marker);
    context_enter(before);
    return result;
}

bool context_is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.cuStreamIsCapturing(stream, &status);
    return result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void context_abandon_copies(CUcontext context)
{
    conveyor_cancel(context);
    delivery_cancel(context);
}

/* All that the worker itself keeps in the context. */
static void vacate(CUcontext context)
{
    CUcontext before = context_enter(context);
    watch_sweep();
    watch_drop_context(context);
    turns_drop_context(context);
    context_abandon_copies(context);
    conveyor_drop_context(context);
    delivery_drop_context(context);
    context_enter(before);
}

static CUresult note_ended(CUcontext context, bool all, CUresult result)
{
    epoch++;
    if (!result) {
        name_end_context(context, all);
        quota_end_context(context, !all);
    }
    return result;
}

/* ---- Primary contexts */

static bool is_ordinal(CUdevice device)
{
    return device >= 0 && device < DEVICE_LIMIT;
}

CUresult worker_cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    if (!is_ordinal(dev))
        return CUDA_ERROR_INVALID_DEVICE;
    CUresult result = primaries[dev] ? CUDA_SUCCESS : driver.cuDevicePrimaryCtxRetain(&primaries[dev], dev);
    *pctx = primaries[dev] = result ? NULL : primaries[dev];
    epoch++;
    return result;
}

static CUresult end_primary(CUdevice device, bool reset)
{
    if (!is_ordinal(device))
        return CUDA_ERROR_INVALID_DEVICE;
    CUcontext context = primaries[device];
    if (context)
        vacate(context);
    CUresult result = reset ? driver.cuDevicePrimaryCtxReset_v2(device) : CUDA_SUCCESS;
    if (result || !context)
        return result;
    primaries[device] = NULL;
    quota_end_primary(device);
    result = driver.cuDevicePrimaryCtxRelease_v2(device);
    return note_ended(context, true, reset ? CUDA_SUCCESS : result);
}

CUresult worker_cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
    return end_primary(dev, false);
}

CUresult worker_cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
    return end_primary(dev, true);
}

void context_warm(void)
{
    CUcontext context;
    if (worker_cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS)
        delivery_warm(context);
}

void context_cool(void)
{
    end_primary(0, false);
}

/* ---- Others */

CUresult worker_cuCtxCreate_v4(CUcontext *pctx, CUctxCreateParams *ctxCreateParams, unsigned int flags, CUdevice dev)
{
    if (ctxCreateParams && ctxCreateParams->cigParams)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUresult result = driver.cuCtxCreate_v4(pctx, ctxCreateParams, flags, dev);
    if (!result) {
        created++;
        driver.cuCtxPopCurrent_v2(&(CUcontext){NULL});
    }
    return result;
}

CUresult worker_cuCtxDestroy_v2(CUcontext ctx)
{
    if (!ctx)
        return CUDA_ERROR_INVALID_VALUE;
    vacate(ctx);
    CUresult result = note_ended(ctx, true, driver.cuCtxDestroy_v2(ctx));
    created -= !result;
    return result;
}

CUresult worker_cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev, unsigned int flags)
{
    green_ever = true;
    return driver.cuGreenCtxCreate(phCtx, desc, dev, flags);
}

CUresult worker_cuGreenCtxDestroy(CUgreenCtx hCtx)
{
    CUcontext context;
    CUresult result = driver.cuCtxFromGreenCtx(&context, hCtx);
    if (result)
        return result;
    vacate(context);
    return note_ended(context, false, driver.cuGreenCtxDestroy(hCtx));
}

CUresult worker_cuCtxSynchronize(void)
{
    CUresult result = driver.cuCtxSynchronize();
    int contexts = created + green_ever;
    for (CUdevice device = 0; device < DEVICE_LIMIT; device++)
        contexts += primaries[device] != NULL;
    if (!result && contexts == 1)
        coherence_settle(serving->work);
    return result;
}
