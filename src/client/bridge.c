#include "client/bridge.h"

#include "base/log.h"
#include "base/pace.h"
#include "client/coherence.h"
#include "client/memory.h"
#include "client/stream.h"
#include "generated/client.h"
#include "wire/frame.h"

enum { FULL_NAP_US = 1000 };

static _Atomic uint32_t last_gate;
static atomic_bool closed[YD_GATES];

static void open_gate(uint32_t gate)
{
    coherence_push(MIRROR_ALL);
    FOR_EACH_REMOTE (remote)
        session_send_aside(remote, SIDE_GATE, gate, NULL, 0);
    closed[gate % YD_GATES] = false;
}

/* After an error the gate must open all the same, and what waits at it would go on with data that was never made. */
static void finish_earlier(CUstream stream, CUresult status, void *gate)
{
    (void)stream;
    if (status)
        context_latch_everywhere(status);
    open_gate((uintptr_t)gate);
}

/* The legacy stream goes by a null handle, which only its own context gives a meaning. */
static CUcontext enter(const struct context *context)
{
    CUcontext before = this_thread.current;
    this_thread.current = context->handle;
    return before;
}

CUresult bridge_signal(const struct stream *stream, uint32_t *gate)
{
    *gate = ++last_gate;
    while (atomic_exchange(&closed[*gate % YD_GATES], true) && !session.lost)
        pace_sleep(FULL_NAP_US);
    CUcontext before = enter(stream->context);
    CUresult result = client_cuStreamAddCallback(stream->handle, finish_earlier, (void *)(uintptr_t)*gate, 0);
    this_thread.current = before;
    if (result)
        open_gate(*gate);
    return result;
}

CUresult bridge_await(const struct stream *stream, uint32_t gate)
{
    CUcontext before = enter(stream->context);
    CUresult result = stream_note_gate(stream->handle, remote_ydAwaitGate(0, stream->handle, gate));
    this_thread.current = before;
    return result;
}

CUresult bridge_order(const struct stream *earlier, const struct stream *later)
{
    uint32_t gate;
    CUresult result = bridge_signal(earlier, &gate);
    return result ? result : bridge_await(later, gate);
}

static CUresult open_stream(const struct context *context, const struct stream **out)
{
    CUstream handle;
    CUcontext before = enter(context);
    CUresult result = client_cuStreamCreateWithPriority(&handle, CU_STREAM_NON_BLOCKING, 0);
    this_thread.current = before;
    *out = result ? NULL : stream_find(handle);
    return result;
}

CUresult bridge_begin_detour(struct detour *detour, const struct stream *stream, const struct remote *remote,
                             CUcontext context, bool with_legacy)
{
    *detour = (struct detour){.stream = stream};
    CUresult result = context ? CUDA_SUCCESS : context_provide(remote);
    const struct object *host = context ? object_find(context, KIND_CONTEXT) : context_on(remote);
    if (!result)
        result = host ? open_stream(&host->context, &detour->beside) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (!result)
        result = bridge_order(stream, detour->beside);
    if (result || !with_legacy || &host->context.legacy == stream)
        return result;
    detour->legacy = &host->context.legacy;
    return bridge_order(detour->legacy, detour->beside);
}

CUresult bridge_detour_to(struct detour *detour, CUstream *stream, uint64_t address, CUcontext context)
{
    *detour = (struct detour){0};
    const struct stream *known = session_has_several() ? stream_find(*stream) : NULL;
    const struct remote *owner = known && !known->capture ? memory_owner(address) : NULL;
    if (!owner || owner == context_remote(known->context))
        return CUDA_SUCCESS;
    CUresult result = bridge_begin_detour(detour, known, owner, context, false);
    if (!result)
        *stream = detour->beside->handle;
    return result;
}

CUresult bridge_end_detour(const struct detour *detour, CUresult result)
{
    if (!detour->beside)
        return result;
    uint32_t gate;
    CUresult ended = bridge_signal(detour->beside, &gate);
    if (!ended)
        ended = bridge_await(detour->stream, gate);
    if (!ended && detour->legacy)
        ended = bridge_await(detour->legacy, gate);
    (void)stream_destroy(detour->beside->handle);
    return result ? result : ended;
}

/* A stream of its own holds the event as it is now, for the program may record it again at once. */
CUresult bridge_await_event(const struct stream *stream, CUevent event, const struct context *of_event)
{
    const struct stream *beside;
    CUresult result = open_stream(of_event, &beside);
    if (result)
        return result;
    result = client_cuStreamWaitEvent(beside->handle, event, 0);
    if (!result)
        result = bridge_order(beside, stream);
    (void)stream_destroy(beside->handle);
    return result;
}

CUresult bridge_refuse(const char *what)
{
    log_error("%s on another server. Ask for devices of one server: --server HOST/0,HOST/1.", what);
    return CUDA_ERROR_NOT_SUPPORTED;
}
