#include "worker/queue/claims.h"

#include "base/map.h"
#include "worker/core/outbox.h"
#include "worker/core/parameters.h"
#include "worker/queue/depth.h"

#include <errno.h>

enum subject {
    OF_HANDLE,       /* an index of the table. Creating or destroying its object claims it alone. */
    OF_STREAM,       /* a stream's order */
    OF_LEGACY,       /* a context's legacy stream, which claims it alone. Blocking streams share it. */
    OF_LEGACY_USE,   /* a capture that begins in a blocking stream makes even a wait for the legacy stream an error */
    OF_NAME,         /* the settings of the functions and kernels of one name, since setting one can change another */
    OF_GRAPH_EVENTS, /* whichever events the nodes of graphs record or wait for */
};

struct reading {
    struct codec codec;
    struct claims *claims;
    const struct frame *frame;
    const struct wire_call *call;
    bool names_event;
};

static bool graphs_have_events;

static uint64_t key_of(enum subject subject, uint64_t value)
{
    return hash_mix(hash_mix(0, subject), value) | 1;
}

static uint64_t key_of_handle(uint64_t handle)
{
    return key_of(OF_HANDLE, handle_index(handle));
}

uint64_t claims_key_of_event(uint64_t handle)
{
    return key_of_handle(handle);
}

static void add(struct claims *claims, uint64_t key, bool exclusive)
{
    struct claim *list = (struct claim *)claims->list.bytes;
    for (size_t i = 0; i < claims->list.size / sizeof *list; i++)
        if (list[i].key == key) {
            list[i].exclusive |= exclusive;
            return;
        }
    buffer_append(&claims->list, &(struct claim){key, exclusive}, sizeof(struct claim));
    if (claims->list.failed)
        outbox_exit(-ENOMEM);
}

static void begin(struct claims *claims, const struct frame *frame)
{
    const struct object *context = object_find(frame->subject, KIND_CONTEXT);
    claims->list.size = claims->stream = 0;
    claims->scope = SCOPE_OWN;
    claims->context = context ? (CUcontext)context->raw : NULL;
}

/* A stream that is not in the table may have its creation in the backlog, and may turn out to be a blocking one. */
static void add_stream(struct claims *claims, uint64_t handle, const struct frame *frame)
{
    bool legacy = handle_is_constant(handle, KIND_STREAM);
    const struct object *stream = legacy ? NULL : object_find(handle, KIND_STREAM);
    CUcontext context = stream && stream->context ? stream->context : claims->context;
    if (!legacy)
        add(claims, key_of(OF_STREAM, handle), true);
    bool blocking = !stream || depth_is_blocking(stream);
    if (blocking)
        add(claims, key_of(OF_LEGACY, (uint64_t)context), legacy);
    if (legacy || (blocking && wire_begins_capture(frame->type)))
        add(claims, key_of(OF_LEGACY_USE, (uint64_t)context), !legacy);
    if (!claims->stream) {
        claims->stream = legacy ? frame->subject : handle;
        claims->context = context;
    }
}

static bool has_parameter(const struct wire_call *call, unsigned passing)
{
    for (unsigned i = 0; i < call->count; i++)
        if (call->parameters[i].passing & passing)
            return true;
    return false;
}

static bool is_in_graph(const struct object *object)
{
    return object_kind(object) == KIND_GRAPH || object_kind(object) == KIND_NODE;
}

static void claim_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    struct reading *reading = (struct reading *)codec;
    struct claims *claims = reading->claims;
    const struct wire_call *call = reading->call;
    bool changes = call->cost != COST_CACHED, constant = handle_is_constant(*value, kind);
    /* In a call that gives no work and has no stream as a parameter, a null stream in a struct stands for none. */
    if (kind == KIND_STREAM && changes && (!constant || call->flags & CALL_WORK || call->parameters[0].kind == kind))
        add_stream(claims, *value, reading->frame);
    if (constant || kind == KIND_DEVICE)
        return;
    const struct object *object = object_find(*value, kind);
    bool exclusive = false;
    switch (kind) {
    case KIND_EVENT:
        reading->names_event = true;
        exclusive = call->opcode == OP_ydRecordEvent || call->opcode == OP_ydLaunch;
        break;
    case KIND_FUNCTION:
    case KIND_KERNEL:
        if (object && object->attachment)
            add(claims, key_of(OF_NAME, ((const struct layout *)object->attachment)->name_hash),
                has_parameter(call, PASS_SETTING));
        break;
    case KIND_GRAPH:
    case KIND_NODE:
        while (object && is_in_graph(object->owner))
            object = object->owner;
        add(claims, key_of_handle(object ? object->entry.handle : *value), true);
        return;
    case KIND_EXEC:
    case KIND_LINKER:
        exclusive = true;
        break;
    case KIND_TEXREF: /* a launch takes their bindings as they are */
    case KIND_SURFREF:
    case KIND_POOL: /* what it holds depends on the frees that it has been given */
        if (changes && !(call->flags & CALL_WORK))
            claims->scope = SCOPE_ALL;
        break;
    default:
        break;
    }
    add(claims, key_of_handle(*value), exclusive);
}

/* A call that may wait for the device, as a free does, must wait for the backlog's work too. */
static enum claim_scope scope_of(const struct reading *reading)
{
    const struct wire_call *call = reading->call;
    switch (call->opcode) {
    case OP_cuCtxSynchronize:
    case OP_ydWaitContext:
        return SCOPE_DEVICE;
    case OP_cuCtxRecordEvent:
    case OP_cuCtxWaitEvent:
    case OP_cuGreenCtxRecordEvent:
    case OP_cuGreenCtxWaitEvent:
    case OP_cuTexObjectDestroy:
    case OP_cuSurfObjectDestroy:
    case OP_cuMemRangeGetAttribute:
    case OP_cuDeviceGraphMemTrim:
    case OP_cuDeviceGetGraphMemAttribute:
    case OP_cuProfilerStop:
        return SCOPE_ALL;
    case OP_ydMirror:
    case OP_ydMirrorMapping:
    case OP_ydNamePeerGroup:
    case OP_ydJoinPeer:
    case OP_ydConnect:
    case OP_ydAttachMemory:
    case OP_ydDisconnect:
    case OP_ydAwaitUnmapped:
    case OP_cuFuncLoad:
    case OP_cuEventSynchronize:
    case OP_ydStartTiming:
    case OP_ydGatherRecords:
        return SCOPE_OWN;
    default:
        break;
    }
    bool only_adds = call->cost == COST_CACHED || has_parameter(call, PASS_NEW);
    return call->flags & CALL_BLOCKS && !only_adds && !reading->claims->stream ? SCOPE_ALL : reading->claims->scope;
}

static void observe(const struct request *request, bool names_event)
{
    enum opcode opcode = request->call->opcode;
    /* In a capture, an event's flags make it a node. */
    graphs_have_events |= ((opcode == OP_ydRecordEvent || opcode == OP_cuStreamWaitEvent) && request->arguments[2]) ||
                          (opcode == OP_ydAddNode && names_event);
}

void claims_observe(const struct job *job)
{
    observe(&job->request, job->names_event);
}

void claims_of_frame(struct claims *claims, struct frame *frame)
{
    const struct wire_call *call = &wire_calls[frame->type];
    struct reading reading = {{.handle = claim_handle}, claims, frame, call, false};
    struct request request;
    begin(claims, frame);
    codec_read_request(&reading.codec, call, frame + 1, frame_call_size(frame), &request);
    if (reading.codec.malformed)
        outbox_exit(-EPROTO);
    for (unsigned i = 0; i < call->count; i++)
        if (call->parameters[i].passing & (PASS_NEW | PASS_DROP))
            add(claims, key_of_handle(request.handles[i]), true);
    observe(&request, reading.names_event);
    if (graphs_have_events && (reading.names_event || call->opcode == OP_cuGraphLaunch))
        add(claims, key_of(OF_GRAPH_EVENTS, 0), call->opcode == OP_cuGraphLaunch);
    claims->scope = scope_of(&reading);
    request_fini(&request);
}

void claims_of_rest(struct claims *claims, const struct job *job)
{
    begin(claims, &job->frame);
    add_stream(claims, job->stream ? job->stream->entry.handle : 0, &job->frame);
}
