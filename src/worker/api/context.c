#include "worker/api/context.h"

#include "account/account.h"
#include "generated/worker.h"
#include "worker/addresses/steering.h"
#include "worker/core/activity.h"
#include "worker/core/context.h"
#include "worker/core/device.h"
#include "worker/core/job.h"
#include "worker/core/space.h"
#include "worker/limits/quota.h"
#include "worker/limits/throttle.h"
#include "worker/memory/stash.h"
#include "worker/mirror/coherence.h"
#include "worker/profile/timing.h"
#include "worker/queue/depth.h"
#include "worker/sync/completion.h"
#include "worker/transfer/inline_copy.h"
#include "worker/transfer/transfer.h"

/* The client counts the references to a primary context, and the worker holds a single one for them all. These need no
 * lock, because the client makes such calls one at a time. */
static CUcontext primaries[DEVICE_LIMIT];
static bool retained[DEVICE_LIMIT]; /* by the client, and not merely to warm the worker */

/* Ends all that the worker itself keeps in a context that is about to be destroyed: events, copies and staging
 * memory. */
static void release_own_resources(CUcontext context)
{
    CUcontext before = context_enter(context);
    completion_sweep();
    completion_drop_context(context);
    throttle_drop_context(context);
    activity_drop_context(context);
    depth_drop_context(context);
    timing_drop_context(context);
    transfer_cancel(context, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    transfer_drop_context(context);
    coherence_drop_context(context);
    stash_drop_context(context);
    steering_unplug();
    context_enter(before);
}

static CUresult note_ended(CUcontext context, bool all, CUresult result)
{
    context_forget_current();
    if (!result) {
        object_end_context(context, all);
        quota_end_context(context, !all);
    }
    return result;
}

/* ---- Primary contexts */

static bool is_ordinal(CUdevice device)
{
    return device >= 0 && device < DEVICE_LIMIT;
}

/* Memory that comes with the context can hold what a program sees, so it must be in the same place whether the worker
 * was warm or not. */
static CUresult create_primary(CUdevice device)
{
    struct steering steering;
    steering_begin(&steering, &(struct mapping_hint){.address = space_primary_context(device)}, true);
    CUresult result = driver.cuDevicePrimaryCtxRetain(&primaries[device], device);
    steering_end(&steering);
    return result;
}

static CUresult retain_primary(CUcontext *pctx, CUdevice dev)
{
    if (!is_ordinal(dev))
        return CUDA_ERROR_INVALID_DEVICE;
    account_await_thaw(dev);
    CUresult result = primaries[dev] ? CUDA_SUCCESS : create_primary(dev);
    *pctx = primaries[dev] = result ? NULL : primaries[dev];
    context_forget_current();
    return result;
}

CUresult worker_cuDevicePrimaryCtxRetain(struct job *job, CUcontext *pctx, CUdevice dev)
{
    CUresult result = retain_primary(pctx, dev);
    if (!result && !retained[dev]) {
        retained[dev] = true;
        stash_add_context(*pctx);
        account_count_context(dev, 1);
    }
    return result;
}

static CUresult end_primary(CUdevice device, bool reset)
{
    if (!is_ordinal(device))
        return CUDA_ERROR_INVALID_DEVICE;
    CUcontext context = primaries[device];
    if (context)
        release_own_resources(context);
    CUresult result = reset ? driver.cuDevicePrimaryCtxReset_v2(device) : CUDA_SUCCESS;
    if (result || !context)
        return result;
    primaries[device] = NULL;
    if (retained[device])
        account_count_context(device, -1);
    retained[device] = false;
    quota_end_primary(device);
    result = driver.cuDevicePrimaryCtxRelease_v2(device);
    return note_ended(context, true, reset ? CUDA_SUCCESS : result);
}

CUresult worker_cuDevicePrimaryCtxRelease_v2(struct job *job, CUdevice dev)
{
    return end_primary(dev, false);
}

CUresult worker_cuDevicePrimaryCtxReset_v2(struct job *job, CUdevice dev)
{
    return end_primary(dev, true);
}

void context_warm(void)
{
    CUcontext context;
    if (retain_primary(&context, 0) == CUDA_SUCCESS)
        inline_copy_warm(context);
}

void context_cool(void)
{
    end_primary(0, false);
}

/* ---- Other contexts */

static CUresult create(CUcontext *context, CUctxCreateParams *params, unsigned flags, CUdevice device)
{
    if (DRIVER_HAS(cuCtxCreate_v4))
        return driver.cuCtxCreate_v4(context, params, flags, device);
    if (params && params->execAffinityParams)
        return driver.cuCtxCreate_v3(context, params->execAffinityParams, params->numExecAffinityParams, flags, device);
    return driver.cuCtxCreate_v2(context, flags, device);
}

CUresult worker_cuCtxCreate_v4(struct job *job, CUcontext *pctx, CUctxCreateParams *ctxCreateParams, unsigned int flags,
                               CUdevice dev)
{
    if (ctxCreateParams && ctxCreateParams->cigParams)
        return CUDA_ERROR_NOT_SUPPORTED;
    account_await_thaw(dev);
    CUresult result = create(pctx, ctxCreateParams, flags, dev);
    if (!result) {

        account_count_context(dev, 1);
        stash_add_context(*pctx);
        driver.cuCtxPopCurrent_v2(&(CUcontext){NULL});
    }
    return result;
}

CUresult worker_cuCtxDestroy_v2(struct job *job, CUcontext ctx)
{
    if (!ctx)
        return CUDA_ERROR_INVALID_VALUE;
    CUdevice device = context_device(ctx);
    release_own_resources(ctx);
    CUresult result = note_ended(ctx, true, driver.cuCtxDestroy_v2(ctx));
    if (!result)
        account_count_context(device, -1);

    return result;
}

CUresult worker_cuGreenCtxDestroy(struct job *job, CUgreenCtx hCtx)
{
    CUcontext context;
    CUresult result = driver.cuCtxFromGreenCtx(&context, hCtx);
    if (result)
        return result;
    release_own_resources(context);
    return note_ended(context, false, driver.cuGreenCtxDestroy(hCtx));
}
