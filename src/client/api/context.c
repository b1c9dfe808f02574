/* Contexts: which is current, and their creation and end. */
#include "client/state/context.h"
#include "client/api/memory.h"
#include "client/heap/heap.h"
#include "client/host/pool.h"
#include "client/multi/order.h"
#include "client/rpc/primary.h"
#include "client/state/cache.h"
#include "client/state/capture.h"
#include "client/state/device.h"
#include "client/state/event.h"
#include "client/state/object.h"
#include "client/state/progress.h"
#include "client/state/settings.h"
#include "client/state/thread.h"
#include "client/work/allocation.h"
#include "client/work/shared_event.h"
#include "client/work/storage.h"
#include "client/work/wait.h"
#include "generated/client.h"

#include <pthread.h>

/* ---- The current context */

CUresult client_cuCtxGetCurrent(CUcontext *pctx)
{
    if (!pctx)
        return CUDA_ERROR_INVALID_VALUE;
    *pctx = this_thread.current;
    return CUDA_SUCCESS;
}

CUresult client_cuCtxGetDevice_v2(CUdevice *device, CUcontext ctx)
{
    const struct context *context = ctx ? context_find(ctx) : context_current();
    if (!context)
        return ctx || this_thread.current ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
    if (!device)
        return CUDA_ERROR_INVALID_VALUE;
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult client_cuCtxPushCurrent_v2(CUcontext ctx)
{
    struct thread *self = &this_thread;
    if (!context_find(ctx))
        return ctx ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_INVALID_VALUE;
    thread_register();
    CUcontext *slot = self->current ? buffer_extend(&self->pushed, sizeof(CUcontext)) : NULL;
    if (self->current && !slot)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (slot)
        *slot = self->current;
    self->current = ctx;
    return CUDA_SUCCESS;
}

CUresult client_cuCtxPopCurrent_v2(CUcontext *pctx)
{
    struct thread *self = &this_thread;
    if (!self->current)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (pctx)
        *pctx = self->current;
    self->current = NULL;
    if (self->pushed.size) {
        self->pushed.size -= sizeof(CUcontext);
        self->current = *(CUcontext *)(self->pushed.bytes + self->pushed.size);
    }
    return CUDA_SUCCESS;
}

CUresult client_cuCtxSetCurrent(CUcontext ctx)
{
    if (!ctx)
        client_cuCtxPopCurrent_v2(NULL);
    else if (context_find(ctx))
        this_thread.current = ctx;
    else
        return CUDA_ERROR_INVALID_CONTEXT;
    return CUDA_SUCCESS;
}

CUresult client_cuCtxSynchronize_v2(CUcontext ctx)
{
    return pools_after_wait(wait_synchronize_context(ctx));
}

CUresult client_cuCtxSynchronize(void)
{
    return pools_after_wait(wait_synchronize_context(NULL));
}

/* ---- Creating and ending contexts */

/* Waits for the context's work, and drops the client's records of it, before the driver frees its memory. */
static void begin_ending(struct context *context)
{
    (void)wait_for_context(context->handle);
    storage_drop_context(context->handle);
    host_pools_end_context(context->handle);
    allocation_drop_owned(context->handle);
    capture_drop_context(context);
    progress_context_done(context, UINT64_MAX);
    context->active = false;
}

static CUresult finish_ending(struct context *context, CUresult result)
{
    heap_end_context(context->handle);
    context->fault = context->latched = CUDA_SUCCESS;
    settings_clear(object_of(context));
    cache_flush();
    return result;
}

CUresult client_cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    struct context *context = device_primary(dev);
    if (!context || !pctx)
        return context ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_DEVICE;
    CUresult result = primary_retain(context);
    if (!result)
        *pctx = context->handle;
    return result;
}

CUresult client_cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
    struct context *context = device_primary(dev);
    if (!context)
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&context_lifetime_lock);
    CUresult result = context->references ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
    if (!result && --context->references == 0) {
        if (context->active)
            begin_ending(context);
        result = finish_ending(context, remote_cuDevicePrimaryCtxRelease_v2_with(OPTIONS(.internal = true), dev));
    }
    pthread_mutex_unlock(&context_lifetime_lock);
    return result;
}

CUresult client_cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
    struct context *context = device_primary(dev);
    if (!context)
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&context_lifetime_lock);
    if (context->active)
        begin_ending(context);
    context->flags = 0;
    CUresult result = finish_ending(context, remote_cuDevicePrimaryCtxReset_v2_with(OPTIONS(.internal = true), dev));
    pthread_mutex_unlock(&context_lifetime_lock);
    return result;
}

CUresult client_cuDevicePrimaryCtxSetFlags_v2(CUdevice dev, unsigned int flags)
{
    struct context *context = device_primary(dev);
    CUresult result = remote_cuDevicePrimaryCtxSetFlags_v2(dev, flags);
    if (!result && context) {
        context->flags = flags;
        settings_touch(object_find(context->handle, KIND_CONTEXT));
    }
    return result;
}

CUresult client_cuCtxSetFlags(unsigned int flags)
{
    /* cuDevicePrimaryCtxGetState goes on giving the flags that the context was made with. */
    CUresult result = remote_cuCtxSetFlags(flags);
    settings_touch(object_find(this_thread.current, KIND_CONTEXT));
    return result;
}

/* After the stack has been made smaller, kernels that ran before can grow it again, and that can fail. So each of their
 * launches must be checked anew. */
CUresult client_cuCtxSetLimit(CUlimit limit, size_t value)
{
    size_t before;
    bool shrinks = limit == CU_LIMIT_STACK_SIZE && !context_check() &&
                   (remote_cuCtxGetLimit_with(OPTIONS(.internal = true), &before, limit) || value < before);
    CUresult result = remote_cuCtxSetLimit(limit, value);
    if (shrinks && !result)
        settings_touch(object_find(this_thread.current, KIND_CONTEXT));
    return result;
}

CUresult client_cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
    const struct context *context = device_primary(dev);
    if (!context || !flags || !active)
        return context ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_DEVICE;
    *flags = context->flags;
    *active = context->active;
    return CUDA_SUCCESS;
}

static void activate(CUcontext handle, CUdevice device)
{
    struct context *context = context_init(object_find(handle, KIND_CONTEXT), device);
    context->references = 1;
    context->active = true;
}

CUresult client_cuCtxCreate_v4(CUcontext *pctx, CUctxCreateParams *ctxCreateParams, unsigned int flags, CUdevice dev)
{
    if (ctxCreateParams && ctxCreateParams->cigParams)
        return CUDA_ERROR_NOT_SUPPORTED; /* shares a graphics context */
    bool plain = !ctxCreateParams || !ctxCreateParams->execAffinityParams;
    CUresult result = remote_cuCtxCreate_v4(pctx, plain ? NULL : ctxCreateParams, flags, dev);
    if (result)
        return result;
    activate(*pctx, dev);
    return client_cuCtxPushCurrent_v2(*pctx);
}

CUresult client_cuCtxDestroy_v2(CUcontext ctx)
{
    struct context *context = context_find(ctx);
    if (!context || context->primary)
        return ctx ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_INVALID_VALUE;
    begin_ending(context);
    if (this_thread.current == ctx)
        client_cuCtxPopCurrent_v2(NULL);
    CUresult result = remote_cuCtxDestroy_v2_with(OPTIONS(.internal = true), ctx);
    heap_end_context(ctx);
    cache_flush();
    return result;
}

CUresult client_cuCtxAttach(CUcontext *pctx, unsigned int flags)
{
    CUresult result = pctx && !flags ? context_check() : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    pthread_mutex_lock(&context_lifetime_lock);
    context_current()->references++;
    pthread_mutex_unlock(&context_lifetime_lock);
    *pctx = this_thread.current;
    return CUDA_SUCCESS;
}

CUresult client_cuCtxDetach(CUcontext ctx)
{
    struct context *context = ctx == this_thread.current ? context_current() : NULL;
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (context->primary)
        return client_cuDevicePrimaryCtxRelease_v2(context->device);
    pthread_mutex_lock(&context_lifetime_lock);
    bool last = --context->references == 0;
    pthread_mutex_unlock(&context_lifetime_lock);
    return last ? client_cuCtxDestroy_v2(ctx) : CUDA_SUCCESS;
}

CUresult client_cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent)
{
    event_untrack(hEvent);
    const struct event *event = event_find(hEvent);
    CUresult result = remote_cuCtxRecordEvent(hCtx, hEvent);
    return !result && event && event->shared ? shared_event_release_context(event->context, hEvent) : result;
}

CUresult client_cuCtxWaitEvent(CUcontext hCtx, CUevent hEvent)
{
    struct context *context = hCtx ? context_find(hCtx) : context_current();
    const struct object *event = object_find(hEvent, KIND_EVENT);
    if (context && event && event->remote != context_remote(context))
        return order_refuse("a whole context cannot wait for an event");
    CUresult result = remote_cuCtxWaitEvent(hCtx, hEvent);
    if (!result && context) {
        progress_submit(&context->legacy);
        progress_gate(&context->legacy);
        CUevent exchanged;
        if (event && event_find(hEvent)->shared &&
            !(result = shared_event_acquire_context(context, hEvent, &exchanged))) {
            result = remote_cuCtxWaitEvent(hCtx, exchanged);
            (void)remote_cuEventDestroy_v2(exchanged);
        }
    }
    return result;
}

/* ---- Green contexts */

struct green {
    CUdevice device;
    CUcontext context; /* null until the program has converted it */
};

OBJECT_STATE(green_state, struct green)

CUresult client_cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev, unsigned int flags)
{
    CUresult result = remote_cuGreenCtxCreate(phCtx, desc, dev, flags);
    if (!result) {
        green_state(object_find(*phCtx, KIND_GREEN))->device = dev;
        context_any_green = true;
    }
    return result;
}

CUresult client_cuCtxFromGreenCtx(CUcontext *pContext, CUgreenCtx hCtx)
{
    struct green *green = green_state(object_find(hCtx, KIND_GREEN));
    CUresult result = remote_cuCtxFromGreenCtx(pContext, hCtx);
    if (!result && green && !green->context) {
        green->context = *pContext;
        activate(*pContext, green->device);
    }
    return result;
}

CUresult client_cuGreenCtxDestroy(CUgreenCtx hCtx)
{
    const struct green *green = green_state(object_find(hCtx, KIND_GREEN));
    struct context *context = green ? context_find(green->context) : NULL;
    /* Memory allocated in a green context belongs to the primary context, so its ranges stay in the table. */
    if (context) {
        (void)wait_for_context(context->handle);
        storage_drop_context(context->handle);
        progress_context_done(context, UINT64_MAX);
    }
    return remote_cuGreenCtxDestroy(hCtx);
}

CUresult client_cuGreenCtxRecordEvent(CUgreenCtx hCtx, CUevent hEvent)
{
    event_untrack(hEvent);
    const struct event *event = event_find(hEvent);
    CUresult result = remote_cuGreenCtxRecordEvent(hCtx, hEvent);
    return !result && event && event->shared ? shared_event_release_context(event->context, hEvent) : result;
}

CUresult client_cuGreenCtxWaitEvent(CUgreenCtx hCtx, CUevent hEvent)
{
    CUcontext context;
    CUresult result = remote_cuGreenCtxWaitEvent(hCtx, hEvent);
    const struct event *event = event_find(hEvent);
    if (result || !event || !event->shared)
        return result;
    CUevent exchanged;
    if ((result = client_cuCtxFromGreenCtx(&context, hCtx)) ||
        (result = shared_event_acquire_context(context_find(context), hEvent, &exchanged)))
        return result;
    result = remote_cuGreenCtxWaitEvent(hCtx, exchanged);
    (void)remote_cuEventDestroy_v2(exchanged);
    return result;
}

CUresult client_cuCtxCreate_v3(CUcontext *pctx, CUexecAffinityParam *paramsArray, int numParams, unsigned int flags,
                               CUdevice dev)
{
    return client_cuCtxCreate_v4(pctx, &(CUctxCreateParams){paramsArray, numParams, NULL}, flags, dev);
}

CUresult client_cuCtxCreate_v2(CUcontext *pctx, unsigned int flags, CUdevice dev)
{
    return client_cuCtxCreate_v4(pctx, NULL, flags, dev);
}

CUresult client_cuCtxGetDevice(CUdevice *device)
{
    return client_cuCtxGetDevice_v2(device, NULL);
}
