#include "worker/core/context.h"

#include "worker/core/device.h"
#include "worker/core/driver.h"

/* context_enter skips the driver if the thread has that context already. Raising this makes every thread ask again. */
static _Atomic uint64_t epoch = 1;
static _Thread_local struct {
    CUcontext context;
    uint64_t epoch;
} entered;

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

CUcontext context_entered(void)
{
    return entered.context;
}

void context_forget_current(void)
{
    epoch++;
}

CUdevice context_device(CUcontext context)
{
    CUdevice device = CU_DEVICE_INVALID;
    CUcontext before = context_enter(context);
    driver.cuCtxGetDevice(&device);
    context_enter(before);
    return device < DEVICE_LIMIT ? device : CU_DEVICE_INVALID;
}

CUresult context_mark(CUcontext context, CUstream stream, CUevent *marker)
{
    CUcontext before = context_enter(context);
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
