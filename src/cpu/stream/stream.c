#include "cpu/stream/stream.h"

#include "cpu/core/device.h"
#include "cpu/core/pool.h"

#include <stdlib.h>

enum { QUEUE_LENGTH = 1021 }; /* the launches that NVIDIA's driver queues in one stream */

CUresult stream_create(CUcontext context, unsigned flags, CUstream *out)
{
    CUstream stream = calloc(1, sizeof *stream);
    if (!stream || pointers_append(&context->streams, stream) != CUDA_SUCCESS) {
        free(stream);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    object_register(&stream->object, OBJECT_STREAM);
    stream->context = context;
    stream->id = driver_new_id();
    stream->flags = flags;
    stream->tail = task_retain(context->barrier);
    stream->sync_policy = CU_SYNC_POLICY_AUTO;
    *out = stream;
    return CUDA_SUCCESS;
}

static void drop_oldest_queued(CUstream stream)
{
    task_release(stream->queued[stream->queued_first]);
    stream->queued_first = (stream->queued_first + 1) % QUEUE_LENGTH;
    stream->queued_count--;
}

static void stream_free(CUstream stream)
{
    while (stream->queued_count)
        drop_oldest_queued(stream);
    free(stream->queued);
    capture_abandon(stream);
    object_unregister(&stream->object);
    task_release(stream->tail);
    free(stream);
}

void streams_destroy(CUcontext context)
{
    while (context->streams.count) {
        CUstream stream = context->streams.items[context->streams.count - 1];
        capture_abandon(stream);
        context->streams.count--;
        stream_free(stream);
    }
    pointers_clear(&context->streams);
    task_assign(&context->barrier, NULL);
}

/* A destroyed stream stays listed until its work is done, so that waits for the context still cover it. */
static void reap_destroyed(CUcontext context)
{
    for (size_t i = context->streams.count; i-- > 0;) {
        CUstream stream = context->streams.items[i];
        if (!stream->object.kind && task_done(stream->tail)) {
            pointers_remove_at(&context->streams, i);
            stream_free(stream);
        }
    }
}

static CUresult per_thread_stream(CUcontext context, CUstream *stream)
{
    for (size_t i = 0; i < context->streams.count; i++) {
        *stream = context->streams.items[i];
        if ((*stream)->thread == driver_thread_id())
            return CUDA_SUCCESS;
    }
    TRY(stream_create(context, CU_STREAM_DEFAULT, stream));
    (*stream)->thread = driver_thread_id();
    return CUDA_SUCCESS;
}

CUresult stream_get(CUstream handle, CUstream *stream)
{
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        if (!object_is(handle, OBJECT_STREAM))
            return CUDA_ERROR_INVALID_HANDLE;
        *stream = handle;
        return handle->context->error;
    }
    CUcontext context;
    TRY(context_get(NULL, &context));
    if (handle == CU_STREAM_PER_THREAD)
        return per_thread_stream(context, stream);
    *stream = context->legacy_stream;
    return CUDA_SUCCESS;
}

/* Each call that adds work replaces the tail, so the next one finds there the task that stands for it. */
CUresult stream_await_room(CUstream handle)
{
    for (CUstream stream;; task_wait(stream->queued[stream->queued_first])) {
        TRY(stream_get(handle, &stream));
        while (stream->queued_count && task_done(stream->queued[stream->queued_first]))
            drop_oldest_queued(stream);
        if (stream->capture || task_done(stream->tail))
            return CUDA_SUCCESS;
        if (!stream->queued && !(stream->queued = calloc(QUEUE_LENGTH, sizeof(struct task *))))
            return CUDA_ERROR_OUT_OF_MEMORY;
        unsigned end = stream->queued_first + stream->queued_count;
        bool listed = stream->queued_count && stream->queued[(end - 1) % QUEUE_LENGTH] == stream->tail;
        if (!listed && stream->queued_count < QUEUE_LENGTH) {
            stream->queued[end % QUEUE_LENGTH] = task_retain(stream->tail);
            stream->queued_count++;
        }
        if (stream->queued_count < QUEUE_LENGTH)
            return CUDA_SUCCESS;
    }
}

CUresult streams_join(CUcontext context, bool blocking_only, struct task **tail)
{
    for (size_t i = 0; i < context->streams.count; i++) {
        CUstream stream = context->streams.items[i];
        if (!blocking_only || stream_is_blocking(stream))
            TRY(task_join(tail, stream->tail));
    }
    return CUDA_SUCCESS;
}

bool streams_busy(CUcontext context, bool blocking_only)
{
    for (size_t i = 0; i < context->streams.count; i++) {
        CUstream stream = context->streams.items[i];
        if ((!blocking_only || stream_is_blocking(stream)) && !task_done(stream->tail))
            return true;
    }
    return false;
}

CUresult stream_order(CUstream stream)
{
    if (stream_is_legacy(stream))
        return streams_join(stream->context, true, &stream->tail);
    if (stream_is_blocking(stream))
        return task_join(&stream->tail, stream->context->legacy_stream->tail);
    return CUDA_SUCCESS;
}

static CUresult append(CUstream stream, struct work *work)
{
    TRY(stream_order(stream));
    struct task *task = task_submit(stream->context, work, &stream->tail, 1);
    if (!task)
        return CUDA_ERROR_OUT_OF_MEMORY;
    task_release(stream->tail);
    stream->tail = task;
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream stream, struct work *work)
{
    CUresult result = stream->capture ? capture_add(stream, work) : append(stream, work);
    work_release(work);
    return result;
}

CUresult stream_drain(CUstream stream)
{
    CUcontext context = stream->context; /* another thread may destroy the stream during the wait */
    task_wait(stream->tail);
    return context->error;
}

CUresult streams_drain(CUcontext context)
{
    struct task *all = NULL;
    CUresult result = streams_join(context, false, &all);
    task_wait(all);
    task_release(all);
    return result ? result : context->error;
}

static int clamp_priority(int priority)
{
    if (priority < DEVICE_GREATEST_PRIORITY)
        return DEVICE_GREATEST_PRIORITY;
    return priority > 0 ? 0 : priority;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    CONTEXT_ENTER();
    REQUIRE(stream && !(flags & ~CU_STREAM_NON_BLOCKING));
    TRY(stream_create(context, flags, stream));
    (*stream)->priority = clamp_priority(priority);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamDestroy(CUstream stream)
{
    DRIVER_ENTER();
    if (!object_is(stream, OBJECT_STREAM))
        return CUDA_ERROR_INVALID_HANDLE;
    CUcontext context = stream->context;
    capture_abandon(stream);
    object_unregister(&stream->object);
    reap_destroyed(context);
    return context->error;
}

static CUresult check_waitable(CUstream stream)
{
    TRY(capture_check_stream(stream));
    return capture_forbid(stream);
}

CUresult cuStreamQuery(CUstream stream)
{
    STREAM_ENTER(stream);
    TRY(check_waitable(stream));
    bool busy = stream_is_legacy(stream) ? streams_busy(stream->context, true) : !task_done(stream->tail);
    return busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    STREAM_ENTER(stream);
    TRY(check_waitable(stream));
    TRY(capture_check_unsafe());
    CUcontext context = stream->context;
    struct task *all = task_retain(stream->tail);
    CUresult result = stream_is_legacy(stream) ? streams_join(context, true, &all) : CUDA_SUCCESS;
    task_wait(all);
    task_release(all);
    pools_trim(false);
    return result ? result : context->error;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    STREAM_ENTER_WORK(stream);
    struct work *work;
    TRY(host_work_create(function, data, &work));
    return stream_submit(stream, work);
}

struct callback_work {
    struct work work;
    CUstreamCallback function;
    CUstream handle;
    void *data;
};

static CUresult run_callback(struct work *work, CUcontext context)
{
    struct callback_work *callback = (struct callback_work *)work;
    callback->function(callback->handle, context->error, callback->data);
    return CUDA_SUCCESS;
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback function, void *data, unsigned flags)
{
    static const struct work_class class = {.run = run_callback, .runs_after_errors = true, .only_waits = true};
    CUstream handle = stream;
    STREAM_ENTER_WORK(stream);
    REQUIRE(function && flags == 0);
    TRY(capture_forbid(stream));
    struct callback_work *callback = work_create(sizeof *callback, &class, CU_GRAPH_NODE_TYPE_HOST);
    if (!callback)
        return CUDA_ERROR_OUT_OF_MEMORY;
    callback->function = function;
    callback->handle = handle;
    callback->data = data;
    return stream_submit(stream, &callback->work);
}

CUresult cuStreamGetPriority(CUstream stream, int *priority)
{
    STREAM_ENTER(stream);
    REQUIRE(priority);
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags)
{
    STREAM_ENTER(stream);
    REQUIRE(flags);
    if (stream_is_legacy(stream))
        TRY(capture_check_stream(stream));
    *flags = stream->flags;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    STREAM_ENTER(stream);
    REQUIRE(id);
    *id = stream->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetDevice(CUstream stream, CUdevice *device)
{
    STREAM_ENTER(stream);
    REQUIRE(device);
    *device = 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green)
{
    STREAM_ENTER(stream);
    REQUIRE(context);
    *context = stream->context;
    if (green)
        *green = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    return cuStreamGetCtx_v2(stream, context, NULL);
}

CUresult cuStreamGetAttribute(CUstream stream, CUstreamAttrID attribute, CUstreamAttrValue *value)
{
    STREAM_ENTER(stream);
    REQUIRE(value);
    switch (attribute) {
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
        value->priority = stream->priority;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY:
        value->syncPolicy = stream->sync_policy;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
        value->accessPolicyWindow = stream->access_policy;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuStreamSetAttribute(CUstream stream, CUstreamAttrID attribute, const CUstreamAttrValue *value)
{
    STREAM_ENTER(stream);
    REQUIRE(value);
    switch (attribute) {
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
        stream->priority = clamp_priority(value->priority);
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY:
        REQUIRE(value->syncPolicy >= CU_SYNC_POLICY_AUTO && value->syncPolicy <= CU_SYNC_POLICY_BLOCKING_SYNC);
        stream->sync_policy = value->syncPolicy;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
        stream->access_policy = value->accessPolicyWindow;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuStreamCopyAttributes(CUstream to, CUstream from)
{
    STREAM_ENTER(to);
    TRY(stream_get(from, &from));
    REQUIRE(to->context == from->context);
    to->priority = from->priority;
    to->sync_policy = from->sync_policy;
    to->access_policy = from->access_policy;
    return CUDA_SUCCESS;
}
