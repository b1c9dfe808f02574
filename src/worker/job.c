#include "worker/job.h"

#include "account/account.h"
#include "worker/context.h"
#include "worker/device.h"
#include "worker/outbox.h"
#include "worker/pool.h"
#include "worker/turns.h"
#include "worker/watch.h"

#include <errno.h>
#include <stdlib.h>

enum { KEEP_SIZE = 1 << 20 };

_Thread_local struct job *serving;

/* What NVIDIA's driver says of a bad handle, as far as it checks. */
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
    struct name *name = name_find(*value, kind);
    *value = name ? name->raw : 0;
    if (!name) {
        job->refusal = job->refusal ? job->refusal : refusal_for(kind);
        return;
    }
    if (kind == KIND_STREAM)
        job->stream = name;
    else if (!job->provenance.subject)
        job->provenance.subject = name;
    if (kind == KIND_GRAPH)
        job->provenance.graph = name;
    else if (kind == KIND_FUNCTION || kind == KIND_KERNEL)
        job->function = name;
}

static void give_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    struct job *job = (struct job *)codec;
    if (kind == KIND_DEVICE) {
        CUdevice device = device_to_client((CUdevice)*value);
        if (device < 0 && (CUdevice)*value >= 0)
            job->refusal = CUDA_ERROR_INVALID_DEVICE;
        *value = (unsigned)device;
    } else if (!handle_is_constant(*value, kind)) {
        struct name *name = name_of(kind, *value, &job->provenance);
        *value = name ? name->entry.handle : 0;
        if (!name)
            job->refusal = CUDA_ERROR_OUT_OF_MEMORY;
        else if (kind == KIND_GRAPH && job->request.call->opcode != OP_ydAddNode)
            job->provenance.graph = name;
    }
}

void job_read(struct job *job, struct frame *frame)
{
    memset(job, 0, offsetof(struct job, request));
    job->codec.handle = take_handle;
    job->frame = *frame;
    const struct name *context = name_find(frame->subject, KIND_CONTEXT);
    job->provenance.context = context ? (CUcontext)context->raw : NULL;
    codec_read_request(&job->codec, &wire_calls[frame->type], frame + 1, frame->size, &job->request);
    if (job->codec.malformed)
        outbox_give_up(-EPROTO);
}

CUcontext job_context(const struct job *job)
{
    const struct name *subject = job->provenance.subject;
    if (job->stream && job->stream->context)
        return job->stream->context;
    if (subject && handle_kind(subject->entry.handle) == KIND_EVENT && subject->context)
        return subject->context;
    return job->provenance.context;
}

/* No call both creates and ends a handle, or does either twice. */
static int special_parameter(const struct wire_call *call)
{
    for (unsigned i = 0; i < call->count; i++)
        if (call->parameters[i].passing & (PASS_NEW | PASS_DROP))
            return (int)i;
    return -1;
}

static struct name *dropped_name(const struct job *job)
{
    int index = special_parameter(job->request.call);
    const struct wire_parameter *parameter = &job->request.call->parameters[index < 0 ? 0 : index];
    return index >= 0 && parameter->passing & PASS_DROP ? name_find(job->request.handles[index], parameter->kind)
                                                        : NULL;
}

CUresult job_run(struct job *job)
{
    if (job->refusal)
        return job->refusal;
    serving = job;
    context_enter(job->provenance.context);
    struct name *dropped = dropped_name(job);
    if (dropped)
        dropped->ending = true;
    bool strict = job->frame.flags & FRAME_STRICT, metered = job->request.call->flags & CALL_METERED;
    if (metered)
        turns_begin(job);
    if (strict)
        context_set_capture_mode(CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUresult result = job->rest ? job->rest(job) : driver_invoke(job->frame.type, job->request.arguments);
    if (strict)
        context_set_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
    if (metered && !result)
        turns_end();
    bool destroyed = job->frame.subject && !job->provenance.context;
    return result == CUDA_ERROR_INVALID_CONTEXT && destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : result;
}

static CUresult update_names(struct job *job, CUresult result)
{
    const struct request *request = &job->request;
    int index = special_parameter(request->call);
    if (index < 0)
        return result;
    struct name *name = dropped_name(job);
    /* The client has let go of a handle whose end it has posted, whatever comes of that. */
    if (name && (!result || !job->frame.detail))
        name_release(name, handle_kind(name->entry.handle) == KIND_ALLOCATION);
    else if (name)
        name->ending = false;
    if (result || !(request->call->parameters[index].passing & PASS_NEW))
        return result;
    name = name_bind(request->handles[index], *(uint64_t *)request->arguments[index], &job->provenance);
    if (!name)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (job->belonging && !name->belonging) {
        name->belonging = job->belonging;
        job->belonging = NULL;
    }
    return CUDA_SUCCESS;
}

static void reply(struct job *job, CUresult result)
{
    static _Thread_local struct buffer outputs;
    job->codec.handle = give_handle;
    if (!job->refusal)
        codec_write_reply(&job->codec, &job->request, result, &outputs);
    if (outputs.failed || job->codec.malformed || outputs.size > FRAME_LIMIT)
        job->refusal = CUDA_ERROR_OUT_OF_MEMORY;
    outbox_put(NEWS_REPLY, job->frame.detail, job->refusal ? job->refusal : result, outputs.bytes,
               job->refusal ? 0 : outputs.size);
    buffer_reset(&outputs, KEEP_SIZE);
}

void job_finish(struct job *job, CUresult result)
{
    if (result && wire_error_is_sticky(result))
        context_abandon_copies(job_context(job));
    if (job->request.call->flags & CALL_BLOCKS)
        watch_sweep();
    result = update_names(job, result);
    /* A charge that is not kept must be back before the client can ask again. */
    if (job->belonging)
        job->belonging->destroy(job->belonging);
    if (job->frame.detail)
        reply(job, result);
    else if (result)
        outbox_put(NEWS_FAILED, job->frame.subject, (uint64_t)job->frame.type << 32 | result, NULL, 0);
    if (job->frame.detail || result)
        outbox_flush();
    if (job->frame.detail) {
        account_count_round_trip();
        pool_settle();
    }
    if (job->scratch)
        free(job->scratch);
    request_fini(&job->request);
}
