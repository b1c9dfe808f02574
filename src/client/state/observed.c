#include "client/state/observed.h"

#include "client/state/context.h"
#include "profile/clock.h"
#include "profile/spool.h"
#include "wire/frame.h"

atomic_bool observed_any, observed_work;
bool observed_for_spool;
_Thread_local struct observed_call *observed_now;

/* Never 0. Objects that exist at the same time have different numbers. */
uint32_t observed_id(const void *handle)
{
    return handle_index((uint64_t)handle) + 1;
}

uint32_t observed_stream_id(const struct stream *stream)
{
    return observed_id(stream->handle ? (void *)stream->handle : (void *)stream->context->handle);
}

void observed_tag(struct buffer *frame, const struct stream *stream)
{
    const struct observed_call *call = observed_now;
    if (!call || !observed_work || !stream || stream->capture)
        return;
    struct work_tag tag = {.call = call->id,
                           .context = observed_id(stream->context->handle),
                           .stream = observed_stream_id(stream),
                           .device = (uint8_t)stream->context->device,
                           .from = call->from,
                           .to = call->to};
    _Static_assert(sizeof tag == FRAME_TAG_SIZE, "the tag is part of the protocol");
    void *room = frame->size + sizeof tag <= FRAME_LIMIT ? buffer_extend(frame, sizeof tag) : NULL;
    if (!room)
        return;
    memcpy(room, &tag, sizeof tag);
    struct frame *head = (struct frame *)frame->bytes;
    head->size += sizeof tag;
    head->flags |= FRAME_TAGGED;
}

void observed_round_trip(int64_t since)
{
    struct observed_call *call = observed_now;
    if (!call || !observed_for_spool)
        return;
    call->start = call->start ? call->start : since;
    int64_t now = clock_now_ns();
    spool_add(&(struct record){RECORD_TRIP, sizeof(struct record), spool_thread(), spool_name(call->name), since, now});
}
