#include "worker/journal/captures.h"

struct capture {
    cuuint64_t id; /* the driver's */
    uint64_t serial;
    uint64_t stream; /* the handle of the one that began it */
};

_Atomic size_t captures_open;

static struct buffer list;

static struct capture *capture_at(size_t index)
{
    return (struct capture *)list.bytes + index;
}

/* The driver gives no id for a capture that has been invalidated. */
static CUstreamCaptureStatus ask(const struct object *stream, cuuint64_t *id)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    driver_probing = true;
    if (stream)
        driver.cuStreamGetCaptureInfo_v3((CUstream)stream->raw, &status, id, NULL, NULL, NULL, NULL);
    driver_probing = false;
    return status;
}

uint64_t captures_find(const struct job *job)
{
    cuuint64_t id = 0;
    if (ask(job->stream, &id) != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return 0;
    for (size_t i = 0; i < captures_open; i++)
        if (capture_at(i)->id == id)
            return capture_at(i)->serial;
    struct capture capture = {id, object_next_serial(), job->stream->entry.handle};
    buffer_append(&list, &capture, sizeof capture);
    trace_add(&job->trace->made, capture.serial);
    job->trace->made.failed |= list.failed;
    captures_open = list.size / sizeof capture;
    return capture.serial;
}

void captures_prune(const struct job *job)
{
    for (size_t i = captures_open; i-- > 0;) {
        if (ask(object_find(capture_at(i)->stream, KIND_STREAM), &(cuuint64_t){0}) != CU_STREAM_CAPTURE_STATUS_NONE)
            continue;
        trace_add(&job->trace->ended, capture_at(i)->serial);
        *capture_at(i) = *capture_at(--captures_open);
        list.size -= sizeof(struct capture);
    }
}
