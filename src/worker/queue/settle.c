#include "worker/queue/settle.h"

#include "wire/call.h"

static struct {
    struct frame frame;
    uint64_t stream;
} owed;
static bool is_owed;

/* The stream is the last parameter of each call that is asked about, and so the last word of its arguments. */
static bool is_for_owed_stream(const struct frame *frame)
{
    uint64_t stream;
    size_t size = frame_call_size(frame);
    if (size < sizeof stream || frame->subject != owed.frame.subject)
        return false;
    memcpy(&stream, (const char *)(frame + 1) + size - sizeof stream, sizeof stream);
    return stream == owed.stream;
}

/* Whether the call may run before the wait: the stream orders it after the uploads, and it cannot hold that stream; or
 * it touches no memory that exists. */
static bool passes_uploads(const struct frame *frame)
{
    switch (frame->type) {
    case OP_ydSettle:
    case OP_ydUploadInline:
    case OP_ydUploadPiece:
        return is_for_owed_stream(frame);
    case OP_cuMemAlloc_v2:
    case OP_ydMapChunk:
    case OP_ydMapCovered:
        return true;
    default:
        return false;
    }
}

struct frame *settle_before(const struct frame *frame)
{
    if (!is_owed || passes_uploads(frame))
        return NULL;
    is_owed = false;
    return &owed.frame;
}

bool settle_take(const struct frame *frame)
{
    if (frame->type != OP_ydSettle || frame->detail || frame->size != sizeof owed.stream)
        return false;
    owed.frame = *frame;
    memcpy(&owed.stream, frame + 1, sizeof owed.stream);
    return is_owed = true;
}
