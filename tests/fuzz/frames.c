/* What a command lane brings: frames, and in them requests and replies. The first byte sets how the stream is cut. */
#include "fuzz.h"
#include "link/core/lane.h"
#include "link/inbox.h"
#include "wire/codec.h"

#include <errno.h>
#include <sys/param.h>

struct recording {
    struct lane lane;
    const uint8_t *bytes;
    size_t size, piece;
};

static ssize_t replay(struct lane *lane, void *buffer, size_t least, size_t capacity)
{
    (void)least;
    struct recording *recording = (struct recording *)lane;
    size_t size = MIN(MIN(capacity, recording->piece), recording->size);
    memcpy(buffer, recording->bytes, size);
    recording->bytes += size;
    recording->size -= size;
    return size ? (ssize_t)size : -ECONNRESET;
}

static void leave_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    (void)codec, (void)kind, (void)value;
}

static void *keep_in_place(struct codec *codec, const void *bytes, size_t size)
{
    (void)codec, (void)size;
    return (void *)bytes;
}

/* Writing a request again reads all that the driver would be told to. */
static void read_request(const struct wire_call *call, const struct frame *frame, const struct frame *next)
{
    char *bytes = fuzz_text((const uint8_t *)(frame + 1), frame->size);
    struct codec codec = {.handle = leave_handle, .keep = keep_in_place};
    struct request request;
    codec_read_request(&codec, call, bytes, frame->size, &request);
    if (!codec.malformed) {
        struct buffer again = {0};
        codec_write_request(&codec, call, request.arguments, &again, &(size_t){0});
        EXPECT(again.failed || (!codec.malformed && again.size == frame->size));
        buffer_reset(&again, 0);
    }
    if (!codec.malformed && next) {
        char *reply = fuzz_text((const uint8_t *)(next + 1), next->size);
        codec_read_reply(&codec, call, request.arguments, (CUresult)next->detail, reply, next->size);
        free(reply);
    }
    request_fini(&request);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    static const struct lane_methods methods = {.receive = replay};
    struct recording recording = {{.methods = &methods}, data + 1, size - 1, 1 + 16 * (size_t)data[0]};
    struct inbox inbox = {.lane = &recording.lane};
    struct frame *earlier = NULL;
    for (bool more = true; more;) {
        more = inbox_poll(&inbox) > 0;
        const struct frame *frame = more ? inbox_take(&inbox) : NULL;
        if (earlier && earlier->type < OP_LIMIT && wire_calls[earlier->type].name)
            read_request(&wire_calls[earlier->type], earlier, frame);
        free(earlier);
        earlier = frame ? (struct frame *)fuzz_text((const uint8_t *)frame, frame_extent(frame)) : NULL;
    }
    buffer_reset(&inbox.held, 0);
    return 0;
}
