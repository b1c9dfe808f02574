#include "client/work/shared_event.h"

#include "client/state/range.h"
#include "client/work/callback.h"
#include "client/work/stream.h"
#include "generated/submit.h"

static void do_nothing(void *unused)
{
    (void)unused;
}

/* Adds the empty host function, except during a capture, where it would become a node of the program's graph. */
static CUresult exchange_in(const struct stream *stream)
{
    struct callback callback = {do_nothing, NULL, stream->handle, CALLBACK_ONCE};
    return stream->capture ? CUDA_SUCCESS : callback_launch(callback, MODE_BY_CLASS);
}

/* Shareable memory of the host is like a file that is registered. */
static bool is_registered(const struct range *range, const void *unused)
{
    (void)unused;
    return range->kind == RANGE_REGISTERED || range->is_in_file;
}

static bool any_registered(void)
{
    struct range range;
    return range_search(is_registered, NULL, UINT64_MAX, &range);
}

/* Earlier work can only have written to memory that is registered by now. */
CUresult shared_event_release(const struct stream *stream)
{
    return any_registered() ? exchange_in(stream) : CUDA_SUCCESS;
}

/* Later work may read memory that has yet to be registered. */
CUresult shared_event_acquire(const struct stream *stream)
{
    return exchange_in(stream);
}

/* Records `later` once `earlier` has happened and memory has been exchanged. Both are of the current context. */
static CUresult exchange_between(CUevent earlier, CUevent later)
{
    struct call_options options = {.mode = MODE_WAIT, .internal = true};
    CUstream temporary;
    CUresult result = stream_create(&temporary, CU_STREAM_NON_BLOCKING, 0);
    if (result)
        return result;
    result = remote_cuStreamWaitEvent_with(options, temporary, earlier, 0);
    if (!result)
        result = exchange_in(stream_find(temporary));
    if (!result)
        result = remote_ydRecordEvent_with(options, later, temporary, 0, 0);
    (void)stream_destroy(temporary);
    return result;
}

CUresult shared_event_release_context(const struct context *context, CUevent event)
{
    CUcontext before = this_thread.current;
    this_thread.current = context->handle;
    CUresult result = any_registered() ? exchange_between(event, event) : CUDA_SUCCESS;
    this_thread.current = before;
    return result;
}

CUresult shared_event_acquire_context(const struct context *context, CUevent event, CUevent *exchanged)
{
    CUcontext before = this_thread.current;
    this_thread.current = context->handle;
    CUresult result = remote_cuEventCreate(exchanged, CU_EVENT_DISABLE_TIMING);
    if (!result && (result = exchange_between(event, *exchanged)))
        (void)remote_cuEventDestroy_v2(*exchanged);
    this_thread.current = before;
    return result;
}
