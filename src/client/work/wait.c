#include "client/work/wait.h"

#include "client/rpc/receiver.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/progress.h"
#include "client/state/stats.h"
#include "client/state/thread.h"
#include "client/support/shortcut.h"
#include "client/work/settle.h"
#include "generated/remote.h"

/* During a capture a wait may be an error, and which one is the driver's to say. */
static bool is_ordinary(const struct stream *stream)
{
    return stream && context_is_usable(stream->context) && !capture_concerns(stream);
}

static bool is_known_done(const struct progress_goal *goal)
{
    bool known = goal->reached && shortcut_enabled(SHORTCUT_IDLE) && !context_any_green;
    if (known)
        stats_shortcut(SHORTCUT_IDLE);
    return known;
}

static CUresult wait_in_worker(struct stream *stream, CUstream handle, struct progress_goal goal)
{
    struct context *context = stream->context;
    /* Work that has ended unnoticed, such as that of a destroyed stream, would keep every later wait for uploads from
     * being answered here. So such a wait also asks whether any work is left. */
    bool surveys = goal.ends_in_upload && !goal.alone && !capture_count && !context_any_green && !progress_is_gated();
    CUresult result =
        surveys ? remote_ydWaitAndSurvey(handle, (uint64_t)context->handle, progress_of_context(context).sequence)
                : remote_ydWaitStream(handle);
    if (!result && stream_find(handle) == stream)
        progress_reach(stream, goal.sequence);
    return context_report(context, result);
}

CUresult wait_for_stream(CUstream handle)
{
    struct stream *stream = stream_find(handle);
    if (!is_ordinary(stream))
        return context_report(stream ? stream->context : NULL,
                              remote_cuStreamSynchronize_with(OPTIONS(.internal = true), handle));
    struct progress_goal goal = progress_of_stream(stream);
    if (is_known_done(&goal) || (goal.only_uploads && settle_stream(stream)))
        return context_report(stream->context, CUDA_SUCCESS);
    return wait_in_worker(stream, handle, goal);
}

CUresult wait_synchronize_stream(CUstream handle)
{
    const struct stream *stream = stream_find(handle);
    if (capture_is_strict())
        return context_report(stream ? stream->context : NULL, remote_cuStreamSynchronize(handle));
    return wait_for_stream(handle);
}

CUresult wait_for_launch(CUstream handle)
{
    struct stream *stream = stream_find(handle);
    return stream && !stream->capture ? wait_in_worker(stream, handle, progress_of_stream(stream)) : CUDA_SUCCESS;
}

CUresult wait_query_stream(CUstream handle)
{
    struct stream *stream = stream_find(handle);
    if (!is_ordinary(stream) || capture_is_strict() || !shortcut_enabled(SHORTCUT_IDLE))
        return context_report(stream ? stream->context : NULL, remote_cuStreamQuery(handle));
    if (progress_of_stream(stream).watched)
        receiver_poll();
    uint64_t epoch = progress_epoch();
    struct progress_goal goal = progress_of_stream(stream);
    if (is_known_done(&goal))
        return context_report(stream->context, CUDA_SUCCESS);
    if (goal.watched && stream->epoch == epoch && context_is_usable(stream->context)) {
        stats_shortcut(SHORTCUT_IDLE);
        return context_report(stream->context, CUDA_ERROR_NOT_READY);
    }
    CUresult result = remote_ydQueryStream(handle, goal.sequence);
    stream->epoch = epoch;
    if (!result)
        progress_reach(stream, goal.sequence);
    else if (result == CUDA_ERROR_NOT_READY)
        progress_watch(stream, goal.sequence);
    return context_report(stream->context, result);
}

static CUresult wait_current(bool internal)
{
    struct context *context = context_current();
    if (!context_is_usable(context) || (capture_count && !internal))
        return context_report(context, remote_cuCtxSynchronize());
    if (context_any_green)
        return context_report(context, capture_count ? remote_ydWaitContext() : remote_cuCtxSynchronize());
    struct progress_goal goal = progress_of_context(context);
    CUresult result = CUDA_SUCCESS;
    if (goal.reached && shortcut_enabled(SHORTCUT_IDLE))
        stats_shortcut(SHORTCUT_IDLE);
    else if (goal.only_uploads && goal.alone && stream_find(goal.stream) && settle_stream(stream_find(goal.stream)))
        result = CUDA_SUCCESS;
    else if (capture_count && internal)
        result = remote_ydWaitContext();
    else if (goal.alone && stream_find(goal.stream))
        result = remote_ydWaitStream(goal.stream);
    else
        result = remote_cuCtxSynchronize();
    if (!result)
        progress_context_done(context, goal.sequence);
    return context_report(context, result);
}

static CUresult wait_in_context(CUcontext handle, bool internal)
{
    if (handle && !context_find(handle))
        return CUDA_ERROR_INVALID_CONTEXT;
    CUcontext before = this_thread.current;
    this_thread.current = handle ? handle : before;
    CUresult result = wait_current(internal);
    this_thread.current = before;
    return result;
}

CUresult wait_synchronize_context(CUcontext handle)
{
    return wait_in_context(handle, false);
}

CUresult wait_for_context(CUcontext handle)
{
    return wait_in_context(handle, true);
}

CUresult wait_for_all_contexts(void)
{
    CUresult result = CUDA_SUCCESS;
    uint32_t cursor = 0;
    for (struct context *context; !result && !progress_is_idle() && (context = context_next_active(&cursor));)
        result = wait_for_context(context->handle);

    return result;
}
