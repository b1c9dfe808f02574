#include "client/messages.h"

#include "client/heap/heap.h"
#include "client/logs.h"
#include "client/memory/bulk.h"
#include "client/memory/coherence.h"
#include "client/memory/exchange.h"
#include "client/memory/transfer.h"
#include "client/move.h"
#include "client/multi/rescue.h"
#include "client/rpc/owed_wait.h"
#include "client/rpc/receiver.h"
#include "client/state/context.h"
#include "client/state/object.h"
#include "client/state/progress.h"
#include "client/work/callback.h"

#include <stdio.h>

static bool on_failure(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    context_note_failure((CUcontext)frame->subject, frame->detail >> 32, (CUresult)(uint32_t)frame->detail);
    return true;
}

static bool on_forget(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    object_destroy((void *)frame->subject);
    return true;
}

static bool on_event_done(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    progress_event_done((CUevent)frame->subject, frame->detail);
    return true;
}

static bool on_stream_done(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    progress_stream_done(frame->subject, frame->detail);
    fence_note_done(frame->subject, frame->detail);
    return true;
}

static bool on_context_done(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    struct context *context = context_find((CUcontext)frame->subject);
    if (context)
        progress_context_done(context, frame->detail);
    return true;
}

static bool on_data(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    return transfer_deliver(frame->subject, frame + 1, frame->size);
}

static bool on_cancelled(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    transfer_cancel(frame->subject);
    return true;
}

static bool on_mirror(struct remote *remote, const struct frame *frame)
{

    progress_next_epoch();
    exchange_take(remote, frame);
    return true;
}

static bool on_callback(struct remote *remote, const struct frame *frame)
{

    progress_next_epoch();
    return callback_enqueue(remote, frame->subject, frame->detail, (CUresult)(frame->detail >> 32));
}

static bool on_output(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    owed_wait_note_output();
    fwrite(frame + 1, 1, frame->size, frame->subject == 1 ? stdout : stderr);
    return true;
}

static bool on_log(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    logs_enqueue((CUlogLevel)frame->subject, (const char *)(frame + 1), frame->size);
    return true;
}

static bool on_crowded(struct remote *remote, const struct frame *frame)
{
    (void)remote;
    struct stream *stream = stream_of_message(frame->subject);
    if (stream)
        stream->crowded = frame->detail != 0;
    return true;
}

static bool on_mapped(struct remote *remote, const struct frame *frame)
{
    arena_note_mapped(remote, frame->subject);
    return true;
}

static bool on_unmapped(struct remote *remote, const struct frame *frame)
{
    (void)frame;
    arena_note_unmapped(remote);
    return true;
}

static bool on_move(struct remote *remote, const struct frame *frame)
{
    (void)frame;
    move_start(remote);
    return true;
}

void messages_init(void)
{
    static message_handler *const handlers[] = {
        [MESSAGE_FAILED] = on_failure,
        [MESSAGE_FORGET] = on_forget,
        [MESSAGE_EVENT_DONE] = on_event_done,
        [MESSAGE_STREAM_DONE] = on_stream_done,
        [MESSAGE_CONTEXT_DONE] = on_context_done,
        [MESSAGE_DATA] = on_data,
        [MESSAGE_CANCELLED] = on_cancelled,
        [MESSAGE_MIRROR] = on_mirror,
        [MESSAGE_MIRROR_FAILED] = on_mirror,
        [MESSAGE_BLOCKS_BEGIN] = on_mirror,
        [MESSAGE_BLOCKS_END] = on_mirror,
        [MESSAGE_CALLBACK] = on_callback,
        [MESSAGE_OUTPUT] = on_output,
        [MESSAGE_LOG] = on_log,
        [MESSAGE_CROWDED] = on_crowded,
        [MESSAGE_MAPPED] = on_mapped,
        [MESSAGE_UNMAPPED] = on_unmapped,
        [MESSAGE_MOVE] = on_move,
        [MESSAGE_FORWARD] = rescue_forward,
        [MESSAGE_LANE_LOST] = rescue_lost_lane,
        [MESSAGE_COPY_FAILED] = rescue_failed_copy,
    };
    call_set_reclaimer(heap_reclaim);
    bulk_init(coherence_catch_up);
    receiver_set_handlers(handlers, sizeof handlers / sizeof *handlers);
}
