#include "worker/execute.h"

#include "account/account.h"
#include "generated/worker.h"
#include "worker/addresses/heaps.h"
#include "worker/addresses/loads.h"
#include "worker/addresses/steering.h"
#include "worker/core/activity.h"
#include "worker/core/context.h"
#include "worker/core/device.h"
#include "worker/core/outbox.h"
#include "worker/journal/captures.h"
#include "worker/journal/recorder.h"
#include "worker/limits/pool_quota.h"
#include "worker/limits/throttle.h"
#include "worker/memory/swap.h"
#include "worker/profile/timing.h"
#include "worker/sync/callback.h"
#include "worker/sync/completion.h"
#include "worker/transfer/transfer.h"

#include <stdlib.h>

enum { KEEP_SIZE = 1 << 20, MOST_TRIES = 16 };

/* The index of the parameter whose handle the call creates or destroys, or -1. No call has more than one. */
static int special_parameter(const struct wire_call *call)
{
    for (unsigned i = 0; i < call->count; i++)
        if (call->parameters[i].passing & (PASS_NEW | PASS_DROP))
            return (int)i;
    return -1;
}

static struct object *dropped_object(const struct job *job)
{
    int index = special_parameter(job->request.call);
    const struct wire_parameter *parameter = &job->request.call->parameters[index < 0 ? 0 : index];
    return index >= 0 && parameter->passing & PASS_DROP ? object_find(job->request.handles[index], parameter->kind)
                                                        : NULL;
}

/* Of the calls that name a stream, Yonder's own only wait for it or query it, unless they give it work. */
static bool may_change_stream(const struct job *job)
{
    unsigned flags = job->request.call->flags;
    return flags & CALL_WORK || (job->stream && !(flags & (CALL_OWN | CALL_BLOCKS)));
}

/* may_change_stream holds for each of these. */
static bool may_start_capturing(const struct job *job)
{
    return wire_begins_capture(job->frame.type) || (job->frame.type == OP_cuStreamWaitEvent && captures_open);
}

static CUresult invoke_traced(struct job *job)
{
    struct steering steering;
    object_trace = job->trace;
    bool is_plugged = loads_need_plugs(job);
    steering_begin(&steering, &job->trace->mapping, is_plugged);
    if (is_plugged && job->frame.type != OP_cuCtxCreate_v4)
        heaps_watch_load(object_find(job->frame.subject, KIND_CONTEXT));
    CUresult result = worker_invoke(job, job->frame.type, job->request.arguments);
    heaps_watch_load(NULL);
    steering_end(&steering);
    object_trace = NULL;
    return result;
}

/* Puts a call that the client did not make into the journal. It has one argument, and the context of `job`. `run` makes
 * the call, and is null if its effect exists already. */
static void add_own_call(const struct job *job, unsigned opcode, uint64_t argument, CUresult (*run)(struct job *own))
{
    struct {
        struct frame frame;
        uint64_t argument;
    } call = {{sizeof call.argument, opcode, 0, job->frame.subject, 0}, argument};
    struct job own;
    recorder_read(&own, &call.frame, NULL);
    if (own.trace)
        recorder_finish(&own, run ? run(&own) : CUDA_SUCCESS);
    request_fini(&own.request);
}

/* If loading fails, the client's own call will say why. */
static CUresult load_quietly(struct job *load)
{
    driver_probing = true;
    CUresult result = invoke_traced(load);
    driver_probing = false;
    return result;
}

/* Gives the journal a ydMakeHeap if the job's context has a heap. Its address depends on the streams that were made
 * before it, so a replay must make it at the same point. */
static void record_heap(const struct job *job)
{
    const struct object *context = object_find(job->frame.subject, KIND_CONTEXT);
    uint64_t address = context && context->serial ? heaps_find((CUcontext)context->raw).bytes.start : 0;
    if (address)
        add_own_call(job, OP_ydMakeHeap, address, NULL);
}

static CUresult invoke(struct job *job)
{
    if (job->deferred.run)
        return job->deferred.run(job);
    return job->trace ? invoke_traced(job) : worker_invoke(job, job->frame.type, job->request.arguments);
}

static CUresult attempt(struct job *job)
{
    account_forget_shortage();
    context_enter(job->origin.context);
    if (job->function && !job->deferred.run && !job_is_replay(job) && loads_kernel_first(job))
        add_own_call(job, OP_ydLoadKernel, job->function->entry.handle, load_quietly);
    struct object *dropped = dropped_object(job);
    if (dropped)
        dropped->ending = true;
    bool strict = job->frame.flags & FRAME_STRICT, metered = job->request.call->flags & CALL_METERED;
    if (metered)
        throttle_begin(job);
    bool changes_stream = may_change_stream(job);
    if (changes_stream)
        activity_begin_call();
    if (job->stream && may_start_capturing(job)) {
        CUstream stream = (CUstream)job->stream->raw;
        activity_prepare_capture(job_stream_context(job, stream), stream);
    }
    bool timed = job->frame.flags & FRAME_TAGGED;
    if (timed)
        timing_begin(job);
    if (strict)
        context_set_capture_mode(CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUresult result = invoke(job);
    if (strict)
        context_set_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
    if (timed)
        timing_end(job, result);
    if (changes_stream)
        activity_end_call(job, result);
    if (metered && !result)
        throttle_end();
    if (heaps_take_news())
        record_heap(job);
    bool destroyed = job->frame.subject && !job->origin.context;
    return result == CUDA_ERROR_INVALID_CONTEXT && destroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED : result;
}

/* Whether the call has failed in allocating device memory or a context, and so has changed nothing. */
static bool find_shortage(const struct job *job, struct shortage *out)
{
    if (job->frame.type == OP_cuDevicePrimaryCtxRetain || job->frame.type == OP_cuCtxCreate_v4) {
        *out = (struct shortage){.is_physical = true};
        return true;
    }
    return !job->deferred.run && account_last_shortage(out);
}

/* The driver does not say how much it lacks, so the server frees one lease's memory for each try. */
CUresult execute_run(struct job *job)
{
    if (job->refusal)
        return job->refusal;
    CUresult result = attempt(job);
    struct shortage shortage;
    for (int tries = 0; result == CUDA_ERROR_OUT_OF_MEMORY && find_shortage(job, &shortage); result = attempt(job)) {
        if (job->attachment)
            job->attachment->destroy(job->attachment);
        job->attachment = NULL;
        if ((shortage.is_physical && ++tries > MOST_TRIES) || !swap_make_room(shortage))
            break;
    }
    return result;
}

static CUresult update_objects(struct job *job, CUresult result)
{
    const struct request *request = &job->request;
    int index = special_parameter(request->call);
    if (index < 0)
        return result;
    struct object *object = dropped_object(job);
    /* A posted destruction is final even if it fails, because the client has already forgotten the handle. */
    if (object && (!result || !job->frame.detail))
        object_release(object, handle_kind(object->entry.handle) == KIND_ALLOCATION);
    else if (object)
        object->ending = false;
    if (result || !(request->call->parameters[index].passing & PASS_NEW))
        return result;
    object = object_bind(request->handles[index], *(uint64_t *)request->arguments[index], &job->origin);
    if (!object)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (job->attachment && !object->attachment) {
        object->attachment = job->attachment;
        job->attachment = NULL;
    }
    return CUDA_SUCCESS;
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
        struct object *object = object_for(kind, *value, &job->origin);
        *value = object ? object->entry.handle : 0;
        if (job->trace)
            job->trace->handles_hash = hash_mix(job->trace->handles_hash, *value);
        if (!object)
            job->refusal = CUDA_ERROR_OUT_OF_MEMORY;
        else if (kind == KIND_GRAPH && job->request.call->opcode != OP_ydAddNode)
            job->origin.graph = object;
    }
}

static _Thread_local struct buffer outputs;

/* Returns the result that the client is to get. */
static CUresult write_outputs(struct job *job, CUresult result)
{
    job->codec.handle = give_handle;
    if (!job->refusal)
        codec_write_reply(&job->codec, &job->request, result, &outputs);
    if (outputs.failed || job->codec.malformed || outputs.size > FRAME_LIMIT)
        job->refusal = CUDA_ERROR_OUT_OF_MEMORY;
    return job->refusal ? job->refusal : result;
}

static void reply(const struct job *job, CUresult result)
{
    outbox_put(MESSAGE_REPLY, job->frame.detail, result, outputs.bytes, job->refusal ? 0 : outputs.size);
    buffer_reset(&outputs, KEEP_SIZE);
}

void execute_finish(struct job *job, CUresult result)
{
    if (result && wire_error_is_sticky(result))
        transfer_cancel(job_context(job), result);
    if (job->request.call->flags & CALL_BLOCKS)
        completion_sweep();
    bool is_replay = job_is_replay(job);
    object_trace = job->trace;
    result = update_objects(job, result);
    if (job->trace)
        recorder_answer(job, result);
    if (job->frame.detail)
        result = write_outputs(job, result);
    object_trace = NULL;
    /* The journal has the call before the client can make one that relies on it. */
    if (job->trace)
        recorder_finish(job, result);
    /* An attachment that no object took is destroyed before the reply, so that a refunded charge is free for the
     * client's next call. */
    if (job->attachment)
        job->attachment->destroy(job->attachment);
    if (job->frame.detail)
        reply(job, result);
    else if (result)
        outbox_put(MESSAGE_FAILED, job->frame.subject, (uint64_t)job->frame.type << 32 | result, NULL, 0);
    if (!job->frame.detail && result)
        callback_note_failure(job, result);
    if (job->frame.detail || result)
        outbox_flush();
    if (job->frame.detail && !is_replay)
        account_count_round_trip();
    if (job->frame.detail)
        pool_quota_update();
    if (job->scratch)
        free(job->scratch);
    request_fini(&job->request);
}
