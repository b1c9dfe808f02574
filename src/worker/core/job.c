#include "worker/core/job.h"

#include "worker/core/device.h"
#include "worker/core/outbox.h"

#include <errno.h>

/* The error that NVIDIA's driver gives for an invalid handle of this kind, where it checks at all. */
static CUresult refusal_for(enum handle_kind kind)
{
    switch (kind) {
    case KIND_CONTEXT:
    case KIND_GREEN:
        return CUDA_ERROR_INVALID_CONTEXT;
    case KIND_GRAPH:
    case KIND_NODE:
    case KIND_EXEC:
    case KIND_POOL:
    case KIND_USER_OBJECT:
    case KIND_RESOURCES:
    case KIND_ALLOCATION:
        return CUDA_ERROR_INVALID_VALUE;
    default:
        return CUDA_ERROR_INVALID_HANDLE;
    }
}

static void take_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    struct job *job = (struct job *)codec;
    if (kind == KIND_DEVICE) {
        *value = (unsigned)device_from_client((CUdevice)*value);
        return;
    }
    if (handle_is_constant(*value, kind))
        return;
    struct object *object = object_find(*value, kind);
    *value = object ? object->raw : 0;
    if (!object) {
        job->refusal = job->refusal ? job->refusal : refusal_for(kind);
        return;
    }
    if (job->trace)
        object_name(object, job->trace);
    job->names_event |= kind == KIND_EVENT;
    if (kind == KIND_STREAM)
        job->stream = object;
    else if (!job->origin.subject)
        job->origin.subject = object;
    if (kind == KIND_GRAPH)
        job->origin.graph = object;
    else if (kind == KIND_FUNCTION || kind == KIND_KERNEL)
        job->function = object;
}

void job_read(struct job *job, struct frame *frame, struct trace *trace)
{
    memset(job, 0, offsetof(struct job, request));
    job->codec.handle = take_handle;
    job->frame = *frame;
    job->trace = trace;
    const struct object *context = object_find(frame->subject, KIND_CONTEXT);
    job->origin.context = context ? (CUcontext)context->raw : NULL;
    size_t size = frame_call_size(frame);
    if (size < frame->size)
        memcpy(&job->tag, (const char *)(frame + 1) + size, sizeof job->tag);
    codec_read_request(&job->codec, &wire_calls[frame->type], frame + 1, size, &job->request);
    if (job->codec.malformed)
        outbox_exit(-EPROTO);
}

CUcontext job_context(const struct job *job)
{
    const struct object *subject = job->origin.subject;
    if (job->stream && job->stream->context)
        return job->stream->context;
    if (subject && handle_kind(subject->entry.handle) == KIND_EVENT && subject->context)
        return subject->context;
    return job->origin.context;
}

CUfunction job_loaded_function(const struct job *job)
{
    const struct object *context = object_find(job->frame.subject, KIND_CONTEXT), *kernel = job->function;
    bool is_loaded = context && object_kind(kernel) == KIND_KERNEL && kernel->loaded.context_serial == context->serial;
    return is_loaded ? kernel->loaded.function : NULL;
}

CUcontext job_stream_context(const struct job *job, CUstream stream)
{
    CUcontext context = job->stream ? job->stream->context : job->origin.context;
    if (!context && job->stream)
        driver.cuStreamGetCtx(stream, &context);
    return context;
}
