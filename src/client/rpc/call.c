#include "client/rpc/call.h"

#include "base/pace.h"
#include "client/rpc/homing.h"
#include "client/rpc/kernels.h"
#include "client/rpc/limit.h"
#include "client/rpc/owed_wait.h"
#include "client/rpc/receiver.h"
#include "client/rpc/route.h"
#include "client/rpc/sender.h"
#include "client/state/cache.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "client/state/event.h"
#include "client/state/object.h"
#include "client/state/observed.h"
#include "client/state/progress.h"
#include "client/state/session.h"
#include "client/state/settings.h"
#include "client/state/stats.h"
#include "client/state/thread.h"
#include "client/support/shortcut.h"
#include "profile/clock.h"
#include "wire/codec.h"
#include "wire/frame.h"
#include "wire/roaming.h"

#include <errno.h>

enum { KEEP_SIZE = 2 << 20 };

/* A call that is being encoded, sent or awaited. */
struct outgoing {
    struct codec codec;
    const struct wire_call *call;
    struct call_options options;
    uint64_t *arguments;
    struct buffer *frame;
    struct remote *remote;
    struct context *context;
    struct object *subject; /* the first object among the arguments, streams aside */
    struct stream *stream;
    bool doubtful;    /* a handle is not known, so only the driver can say what happens */
    uint64_t states;  /* the sum of settings_state() of every object involved */
    uint64_t changes; /* settings_changes() before those were read */
    size_t new_at;
};

static void inspect_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    struct outgoing *out = (struct outgoing *)codec;
    if (kind == KIND_DEVICE)
        return;
    struct object *object = object_find((void *)*value, kind);
    if (kind == KIND_STREAM && !out->stream) {
        out->stream = stream_find((CUstream)*value);
        out->doubtful |= !out->stream;
    } else if (!object) {
        out->doubtful |= *value != 0 || (out->call->cost == COST_POSTED && out->options.mode != MODE_POST);
    } else if (!out->subject) {
        out->subject = object;
    }
    out->states += settings_state(object);
}

static void adopt_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    if (kind != KIND_DEVICE && !handle_is_constant(*value, kind))
        object_adopt(*value, ((struct outgoing *)codec)->remote);
}

static void *keep_output(struct codec *codec, const void *bytes, size_t size)
{
    struct outgoing *out = (struct outgoing *)codec;
    struct object *owner = out->subject || !out->stream ? out->subject : object_find(out->stream->handle, KIND_STREAM);
    void *kept = object_keep(owner, bytes, size);
    codec->malformed |= !kept;
    return kept;
}

static CUresult encode(struct outgoing *out)
{
    out->codec = (struct codec){.handle = inspect_handle};
    out->changes = settings_changes();
    out->states = out->context ? settings_state(object_of(out->context)) : 0;
    buffer_reset(out->frame, KEEP_SIZE);
    buffer_extend(out->frame, sizeof(struct frame));
    codec_write_request(&out->codec, out->call, out->arguments, out->frame, &out->new_at);
    if (out->frame->failed)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (out->codec.malformed || out->frame->size > FRAME_LIMIT)
        return CUDA_ERROR_INVALID_VALUE;
    *(struct frame *)out->frame->bytes = (struct frame){
        .size = out->frame->size - sizeof(struct frame),
        .type = out->call->opcode,
        .subject = (uint64_t)(out->context ? out->context->handle : this_thread.current),
    };
    return CUDA_SUCCESS;
}

static CUresult decode(struct outgoing *out, CUresult result)
{
    out->codec = (struct codec){.handle = adopt_handle, .keep = keep_output};
    codec_read_reply(&out->codec, out->call, out->arguments, result, out->frame->bytes, out->frame->size);
    if (!out->codec.malformed)
        return result;
    session_lose(out->remote, -EPROTO);
    return SESSION_LOST;
}

/* Whether the call may put its stream behind a kernel. A wait for an untracked event counts, since the client does not
 * know what work that event follows. */
static bool runs_kernels(const struct outgoing *out)
{
    enum opcode opcode = out->call->opcode;
    if (opcode == OP_cuStreamWaitEvent)
        return out->subject && event_state(out->subject)->untracked;
    return opcode == OP_ydLaunch || opcode == OP_cuGraphLaunch || opcode == OP_cuLaunchGridAsync;
}

static void note_work(const struct outgoing *out)
{
    if (!(out->call->flags & CALL_WORK))
        return;
    if (out->stream && out->stream->capture)
        capture_note(out->stream, hash_mix(out->call->opcode, out->subject ? out->subject->entry.handle : 0));
    else if (out->stream) {
        kernels_note_work(out->stream, this_thread.last_work = progress_submit(out->stream), runs_kernels(out));
        owed_wait_note_work(out->call, out->arguments, out->stream, out->subject);
    }
    out->remote->work_counted++;
}

static bool may_post(const struct outgoing *out)
{
    return shortcut_enabled(SHORTCUT_POSTED) && !out->doubtful && context_is_usable(out->context) &&
           capture_allows_posting(out->stream) &&
           !(out->call->flags & CALL_WORK && out->stream && out->stream->crowded);
}

/* This comes after any key has been made from the frame. */
static void tag_for_profile(const struct outgoing *out)
{
    if (observing() && out->call->flags & CALL_WORK)
        observed_tag(out->frame, out->stream);
}

static void enqueue(const struct outgoing *out, const struct frame *frame, size_t size, enum send_urgency urgency)
{
    if (roaming_runs_anywhere(frame->type, out->arguments, !frame->detail))
        sender_append(out->remote, frame, size, urgency);
    else
        homing_append(out->remote, frame, size, urgency);
}

static CUresult post(struct outgoing *out)
{
    tag_for_profile(out);
    enqueue(out, (const struct frame *)out->frame->bytes, out->frame->size,
            out->options.wait_follows ? SEND_LATER : SEND_SOON);
    note_work(out);
    limit_note_call(out->call->opcode, out->subject, true);
    stats_shortcut(SHORTCUT_POSTED);
    return CUDA_SUCCESS;
}

/* Leaves the outputs, still encoded, in the frame. */
static CUresult round_trip(struct outgoing *out)
{
    int64_t since = stats_observing ? pace_now_us() : 0, observed_since = observing() ? clock_now_ns() : 0;
    tag_for_profile(out);
    struct reply reply = {.outputs = out->frame};
    struct frame *frame = (struct frame *)out->frame->bytes;
    size_t size = out->frame->size;
    out->frame->size = 0;
    receiver_expect(out->remote, &reply);
    frame->detail = reply.tag;
    if (!out->options.internal && !(out->call->flags & CALL_OWN) && capture_is_strict())
        frame->flags |= FRAME_STRICT;
    enqueue(out, frame, size, SEND_NOW);
    note_work(out);
    CUresult result = receiver_await(out->remote, &reply);
    limit_note_call(out->call->opcode, out->subject, false);
    if (stats_observing)
        stats_round_trip(since);
    if (observed_since)
        observed_round_trip(observed_since);
    if (result && result != CUDA_ERROR_NOT_READY)
        context_note_error(out->stream ? out->stream->context : out->context, result);
    return result;
}

static int parameter_with(const struct wire_call *call, unsigned passing)
{
    for (unsigned i = 0; i < call->count; i++)
        if (call->parameters[i].passing & passing)
            return (int)i;
    return -1;
}

/* Identifies a setting by its opcode and all arguments except the value, which is argument number `setting`. */
static uint64_t setting_name(const struct outgoing *out, int setting)
{
    uint64_t name = out->call->opcode;
    for (int i = 0; i < (int)out->call->count; i++)
        name = hash_mix(name, i == setting ? 0 : out->arguments[i]);
    return name;
}

static uint64_t key_of(const struct outgoing *out)
{
    uint64_t seed = out->states + 2ULL * out->remote->index + (out->stream && out->stream->capture);
    if (out->call->opcode == OP_cuCtxGetLimit)
        seed = hash_mix(seed, limit_epoch());
    return hash_bytes(seed, out->frame->bytes, out->frame->size);
}

static CUresult call_cached(struct outgoing *out)
{
    uint64_t key = key_of(out);
    size_t request_size = out->frame->size;
    out->frame->size = 0;
    bool faulted = (out->context && out->context->fault) || (out->stream && out->stream->context->fault);
    if (!out->doubtful && !faulted && capture_allows_posting(out->stream) && cache_find(key, out->frame)) {
        stats_shortcut(SHORTCUT_CACHE);
        return decode(out, CUDA_SUCCESS);
    }
    out->frame->size = request_size;
    CUresult result = round_trip(out);
    /* Another thread's setting may have reached the driver first, and then the answer does not belong to the key. */
    if (!result && settings_unchanged_since(out->changes))
        cache_store(key, out->frame->bytes, out->frame->size);
    return decode(out, result);
}

/* `key` is 0 unless the class is "checked". */
static CUresult call_once(struct outgoing *out, uint64_t key)
{
    bool postable =
        out->options.mode == MODE_POST || (out->call->cost == COST_POSTED && out->options.mode != MODE_WAIT);
    if ((postable || (key && cache_find(key, NULL))) && may_post(out))
        return post(out);
    CUresult result = decode(out, round_trip(out));
    if (key && !result)
        cache_store(key, NULL, 0);
    return result;
}

static CUresult call_creating(struct outgoing *out, uint64_t key, int index)
{
    void **output = (void **)out->arguments[index];
    if (!output)
        return CUDA_ERROR_INVALID_VALUE;
    struct object *object =
        out->options.handle_given ? NULL : object_create(wire_new_kind(&out->call->parameters[index]), out->remote);
    void *handle = object ? object_handle(object) : *output;
    if (!object && !out->options.handle_given)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(out->frame->bytes + out->new_at, &handle, sizeof handle);
    CUresult result = call_once(out, key);
    if (!result)
        *output = handle;
    else if (object)
        object_destroy(handle);
    return result;
}

static CUresult call_setting(struct outgoing *out, uint64_t key, int index)
{
    struct object *subject = out->subject || !out->context ? out->subject : object_of(out->context);
    uint64_t name = setting_name(out, index), value = out->arguments[index];
    if (subject && key && may_post(out) && settings_has(subject, name, value) && cache_find(key, NULL)) {
        stats_shortcut(SHORTCUT_CACHE);
        return CUDA_SUCCESS;
    }
    settings_begin_change();
    CUresult result = call_once(out, key);
    if (subject && !result)
        settings_set(subject, name, value);
    settings_end_change();
    return result;
}

CUresult call_check(void)
{
    return session.lost ? SESSION_LOST : this_thread.in_callback ? CUDA_ERROR_NOT_PERMITTED : CUDA_SUCCESS;
}

static CUresult attempt(const struct wire_call *call, struct call_options options, uint64_t *arguments)
{
    CUresult result = call_check();
    if (result)
        return result;
    struct thread *self = &this_thread;
    if (!self->registered)
        thread_register();
    struct outgoing out = {.call = call, .options = options, .arguments = arguments, .frame = &self->frame};
    out.context = context_find(self->current);
    out.remote = session.remotes;
    if (session_has_several()) {
        out.remote = options.server ? options.server : route_call(call, arguments);
        /* The current context belongs to another worker. This worker's driver may still need a context for the call, so
         * it gets one of its own. */
        if (out.context && context_remote(out.context) != out.remote)
            out.context = device_context_on(out.remote);
    }
    if ((result = encode(&out)))
        return result;
    if (owed_wait_concerns(call, arguments, out.stream)) {
        owed_wait_pay(); /* which uses the thread's buffer */
        if ((result = encode(&out)))
            return result;
    }

    bool by_class = options.mode == MODE_BY_CLASS;

    if (by_class && call->cost == COST_CACHED)
        return call_cached(&out);
    uint64_t key = by_class && call->cost == COST_CHECKED ? key_of(&out) : 0;
    int special = parameter_with(call, PASS_NEW | PASS_SETTING | PASS_DROP);
    unsigned passing = special < 0 ? 0 : call->parameters[special].passing;
    if (passing & PASS_NEW)
        return call_creating(&out, key, special);
    if (passing & PASS_SETTING)
        return call_setting(&out, key, special);
    result = call_once(&out, key);
    /* cuMemRetainAllocationHandle can return a released allocation's handle again while it is mapped. So the client
     * keeps that handle until the worker sends MESSAGE_FORGET. */
    if (passing & PASS_DROP && !result && !options.keep_handle && call->parameters[special].kind != KIND_ALLOCATION)
        object_destroy((void *)arguments[special]);
    return result;
}

bool call_post_settle(const struct stream *stream, uint64_t work)
{
    uint64_t handle = (uint64_t)stream->handle;
    struct outgoing out = {.call = &wire_calls[OP_ydSettle],
                           .arguments = &handle,
                           .frame = &this_thread.frame,
                           .remote = context_remote(stream->context),
                           .context = stream->context};
    thread_register();
    return !call_check() && !encode(&out) && may_post(&out) &&
           sender_append_after(out.remote, out.frame->bytes, out.frame->size, work);
}

static bool (*reclaim_memory)(void);

void call_set_reclaimer(bool (*reclaim)(void))
{
    reclaim_memory = reclaim;
}

/* The calls for which the driver takes device memory by itself, and that have done nothing if it had none. */
static bool takes_memory(enum opcode opcode)
{
    switch (opcode) {
    case OP_cuMemAlloc_v2:
    case OP_cuMemAllocPitch_v2:
    case OP_cuMemAllocManaged:
    case OP_cuMemAllocAsync:
    case OP_cuMemAllocFromPoolAsync:
    case OP_cuMemCreate:
    case OP_cuMemMap:
    case OP_cuArrayCreate_v2:
    case OP_cuArray3DCreate_v2:
    case OP_cuMipmappedArrayCreate:
    case OP_cuDevicePrimaryCtxRetain:
    case OP_cuCtxCreate_v4:
    case OP_cuCtxSetLimit:
    case OP_cuGraphInstantiateWithFlags:
    case OP_cuGraphInstantiateWithParams:
    case OP_cuGraphUpload:
    case OP_cuGraphLaunch:
    case OP_cuFuncLoad:
    case OP_ydLoadModule:
    case OP_ydLoadLibrary:
    case OP_ydLaunch:
        return true;
    default:
        return false;
    }
}

CUresult call_remote(const struct wire_call *call, struct call_options options, uint64_t *arguments)
{
    CUresult result = attempt(call, options, arguments);
    bool again = result == CUDA_ERROR_OUT_OF_MEMORY && takes_memory(call->opcode) && reclaim_memory();
    return again ? attempt(call, options, arguments) : result;
}

enum call_mode call_mode_for(uint64_t key)
{
    return cache_find(key, NULL) ? MODE_POST : MODE_WAIT;
}

CUresult call_learn(uint64_t key, enum call_mode mode, CUresult result)
{
    if (key && mode != MODE_POST && !result)
        cache_store(key, NULL, 0);
    return result;
}
