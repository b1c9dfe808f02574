/* Events. state/event.h says how their completions are followed. */
#include "client/state/event.h"
#include "client/api/memory.h"
#include "client/multi/order.h"
#include "client/rpc/kernels.h"
#include "client/rpc/owed_wait.h"
#include "client/rpc/receiver.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/progress.h"
#include "client/state/stats.h"
#include "client/support/shortcut.h"
#include "client/work/shared_event.h"
#include "client/work/stream.h"
#include "generated/client.h"

CUresult client_cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
    CUresult result = remote_cuEventCreate(phEvent, Flags);
    bool shared = Flags & CU_EVENT_INTERPROCESS;
    if (!result)
        *event_find(*phEvent) = (struct event){.context = context_current(), .untracked = shared, .shared = shared};
    return result;
}

CUresult client_cuIpcOpenEventHandle(CUevent *phEvent, CUipcEventHandle handle)
{
    CUresult result = remote_cuIpcOpenEventHandle(phEvent, handle);
    if (!result)
        *event_find(*phEvent) = (struct event){.context = context_current(), .untracked = true, .shared = true};
    return result;
}

CUresult client_cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned int flags)
{
    struct event *event = event_find(hEvent);
    const struct stream *stream = stream_find(hStream);
    if (!event || !stream)
        return remote_ydRecordEvent_with(OPTIONS(.mode = MODE_WAIT), hEvent, hStream, flags, 0);
    const struct capture *capture = stream->capture;
    event->untracked |= flags != 0;
    uint64_t sequence = capture || event->untracked ? 0 : event->recorded + 1;
    /* Recording an interprocess event is never posted: another process may wait for it as soon as this returns. */
    bool plain = !flags && !event->shared && event->context == stream->context;
    event->epoch = progress_epoch();
    CUresult result = event->shared ? shared_event_release(stream) : CUDA_SUCCESS;
    if (!result)
        result = remote_ydRecordEvent_with(OPTIONS(.mode = plain ? MODE_BY_CLASS : MODE_WAIT), hEvent, hStream, flags,
                                           sequence);
    if (result)
        return result;
    if (sequence) {
        event->recorded = sequence;
        kernels_note_record(&event->kernels, stream);
    }
    event->capture_id = capture && !flags ? capture->id : 0;
    event->captured_in = hStream;
    return CUDA_SUCCESS;
}

CUresult client_cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags)
{
    const struct event *event = event_find(hEvent);
    struct stream *stream = stream_find(hStream);
    if (event && stream && context_remote(event->context) != context_remote(stream->context))
        return Flags || event->capture_id || stream->capture ? order_refuse("a graph cannot wait for an event")
                                                             : order_after_event(stream, hEvent, event->context);
    bool plain = event && stream && !Flags && !event->shared && !event->capture_id && !stream->capture;
    CUresult result =
        remote_cuStreamWaitEvent_with(OPTIONS(.mode = plain ? MODE_BY_CLASS : MODE_WAIT), hStream, hEvent, Flags);
    if (result || !event || !stream)
        return result;
    if (event->capture_id)
        capture_join(stream, event->captured_in, event->capture_id);
    else if (!event->untracked && !stream->capture)
        kernels_note_wait(stream, &event->kernels);
    return event->shared ? stream_note_gate(hStream, shared_event_acquire(stream)) : result;
}

static bool is_ordinary(const struct event *event)
{
    return event && context_is_usable(event->context) && !event->capture_id && !capture_is_strict();
}

static bool is_followed(const struct event *event)
{
    return is_ordinary(event) && !event->untracked && shortcut_enabled(SHORTCUT_IDLE);
}

CUresult client_cuEventQuery(CUevent hEvent)
{
    owed_wait_pay();
    struct event *event = event_find(hEvent);
    if (!event)
        return remote_cuEventQuery(hEvent);
    if (is_followed(event) && event->completed < event->recorded)
        receiver_poll();
    uint64_t epoch = progress_epoch(), sequence = event->recorded;
    bool done = event->completed >= sequence;
    if (is_followed(event) && (done || event->epoch == epoch)) {
        stats_shortcut(SHORTCUT_IDLE);
        return context_report(event->context, done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY);
    }
    event->epoch = epoch;
    CUresult result = remote_cuEventQuery(hEvent);
    if (!result)
        progress_event_done(hEvent, sequence);
    return context_report(event->context, result);
}

static CUresult synchronize(CUevent hEvent)
{
    struct event *event = event_find(hEvent);
    if (!is_ordinary(event))
        return remote_cuEventSynchronize(hEvent);
    struct context *context = event->context;
    uint64_t sequence = event->recorded;
    if (is_followed(event) && event->completed >= sequence) {
        stats_shortcut(SHORTCUT_IDLE);
        return context_report(context, CUDA_SUCCESS);
    }
    CUresult result = remote_ydWaitEvent(hEvent);
    if (!result)
        progress_event_done(hEvent, sequence);
    return context_report(context, result);
}

CUresult client_cuEventSynchronize(CUevent hEvent)
{
    return pools_after_wait(synchronize(hEvent));
}

CUresult client_cuEventRecord(CUevent hEvent, CUstream hStream)
{
    return client_cuEventRecordWithFlags(hEvent, hStream, 0);
}
