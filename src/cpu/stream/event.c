#include "cpu/stream/event.h"

#include "cpu/core/pool.h"
#include "cpu/ipc/event.h"
#include "cpu/stream/stream.h"

#include <stdlib.h>

CUresult event_refresh(CUevent event)
{
    return shared_event_refresh(event->shared, event->context, &event->task);
}

static CUresult publish(CUevent event)
{
    return shared_event_publish(event->shared, event->context, event->task);
}

static CUresult event_check(CUevent event)
{
    if (!object_is(event, OBJECT_EVENT))
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(event->context->error);
    return event_refresh(event);
}

static void event_destroy(void *self)
{
    CUevent event = self;
    event_set_task(event, NULL);
    shared_event_release(event->shared);
    object_unregister(&event->object);
    free(event);
}

void event_set_task(CUevent event, struct task *task)
{
    task_assign(&event->task, task);
    event->capture_id = 0;
    frontier_clear(&event->frontier);
    context_fail(event->context, publish(event));
}

CUresult event_work_create(CUgraphNodeType type, CUevent event, struct work **work)
{
    REQUIRE(object_is(event, OBJECT_EVENT));
    *work = work_create(sizeof **work, NULL, type);
    if (!*work)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*work)->params.eventRecord.event = event; /* eventWait lies at the same place in the union */
    return CUDA_SUCCESS;
}

static CUresult capture_as_node(CUgraphNodeType type, CUevent event, CUstream stream)
{
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    struct work *work;
    TRY(event_work_create(type, event, &work));
    return stream_submit(stream, work);
}

CUresult event_record(CUevent event, CUstream stream, unsigned flags)
{
    TRY(event_check(event));
    REQUIRE(!(flags & ~CU_EVENT_RECORD_EXTERNAL));
    if (event->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (flags)
        return capture_as_node(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event, stream);
    if (stream->capture)
        return capture_record_event(stream, event);
    TRY(stream_submit(stream, NULL));
    event_set_task(event, stream->tail);
    return CUDA_SUCCESS;
}

static CUresult event_create(CUcontext context, unsigned flags, CUevent *out)
{
    CUevent event = calloc(1, sizeof *event);
    if (!event)
        return CUDA_ERROR_OUT_OF_MEMORY;
    event->context = context;
    event->flags = flags;
    context_adopt(context, &event->object, OBJECT_EVENT, event_destroy);
    *out = event;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *out, unsigned flags)
{
    CONTEXT_ENTER();
    REQUIRE(out && !(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)));
    REQUIRE(!(flags & CU_EVENT_INTERPROCESS) || (flags & CU_EVENT_DISABLE_TIMING));
    return event_create(context, flags, out);
}

CUresult cuEventDestroy(CUevent event)
{
    DRIVER_ENTER();
    TRY(event_check(event));
    event_destroy(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags)
{
    STREAM_ENTER_WORK(stream);
    return event_record(event, stream, flags);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    STREAM_ENTER_WORK(stream);
    TRY(event_check(event));
    REQUIRE(!(flags & ~CU_EVENT_WAIT_EXTERNAL));
    if (flags)
        return capture_as_node(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event, stream);
    if (stream->capture || event->capture_id)
        return capture_wait_event(stream, event);
    TRY(stream_order(stream));
    return task_join(&stream->tail, event->task);
}

CUresult cuEventQuery(CUevent event)
{
    DRIVER_ENTER();
    TRY(event_check(event));
    TRY(capture_forbid_event(event));
    return task_done(event->task) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    DRIVER_ENTER();
    TRY(event_check(event));
    TRY(capture_forbid_event(event));
    CUcontext context = event->context;
    task_wait(event->task);
    pools_trim(false);
    return context->error;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    DRIVER_ENTER();
    REQUIRE(milliseconds);
    TRY(event_check(start));
    TRY(event_check(end));
    TRY(capture_forbid_event(start));
    TRY(capture_forbid_event(end));
    if (!start->task || !end->task || ((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING))
        return CUDA_ERROR_INVALID_HANDLE;
    if (!task_done(start->task) || !task_done(end->task))
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)((double)(int64_t)(task_finished_ns(end->task) - task_finished_ns(start->task)) / 1e6);
    return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
    DRIVER_ENTER();
    TRY(context_get(context, &context));
    TRY(event_check(event));
    if (event->context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(capture_forbid_in_context(context, false));
    struct task *all = NULL;
    CUresult result = streams_join(context, false, &all);
    struct task *marker = result ? NULL : task_submit(context, NULL, &all, 1);
    task_release(all);
    if (!marker)
        return CUDA_ERROR_OUT_OF_MEMORY;
    event_set_task(event, marker);
    task_release(marker);
    return CUDA_SUCCESS;
}

CUresult cuCtxWaitEvent(CUcontext context, CUevent event)
{
    DRIVER_ENTER();
    TRY(context_get(context, &context));
    TRY(event_check(event));
    TRY(capture_forbid_in_context(context, false));
    if (capture_forbid_event(event) != CUDA_SUCCESS)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    for (size_t i = 0; i < context->streams.count; i++)
        TRY(task_join(&((CUstream)context->streams.items[i])->tail, event->task));
    return task_join(&context->barrier, event->task);
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event)
{
    DRIVER_ENTER();
    if (!object_is(event, OBJECT_EVENT) || !(event->flags & CU_EVENT_INTERPROCESS))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(handle);
    if (!event->shared) {
        TRY(shared_event_create(&event->shared));
        TRY(publish(event));
    }
    return shared_event_export(event->shared, handle);
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle)
{
    CONTEXT_ENTER();
    REQUIRE(event);
    struct shared_event *shared;
    TRY(shared_event_open(&handle, &shared));
    CUresult result = event_create(context, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING, event);
    if (result == CUDA_SUCCESS)
        (*event)->shared = shared;
    else
        shared_event_release(shared);
    return result;
}
