#include "client/multi/order.h"

#include "base/log.h"
#include "base/pace.h"
#include "client/memory/exchange.h"
#include "client/multi/rescue.h"
#include "client/rpc/sender.h"
#include "client/state/context.h"
#include "client/state/event.h"
#include "client/state/session.h"
#include "client/state/thread.h"
#include "client/work/callback.h"
#include "client/work/stream.h"
#include "generated/submit.h"
#include "wire/frame.h"

enum { FULL_NAP_US = 1000 };

static _Atomic uint32_t last_gate;
static atomic_bool closed[YD_GATES];
static _Atomic uint64_t copies[YD_GATES]; /* for each closed gate: the direct copy that comes before it, or 0 */

/* The copy's other end would wait for this one for ever. */
static void abandon_copy_before(uint32_t gate)
{
    uint64_t copy = copies[gate % YD_GATES];
    if (copy)
        rescue_abandon(copy);
}

static void open_gate(uint32_t gate)
{
    exchange_push(MIRROR_ALL);
    FOR_EACH_REMOTE (remote)
        sender_send_aside(remote, SIDE_GATE, gate, NULL, 0);
    closed[gate % YD_GATES] = false;
}

/* The gate must open after an error too, or the later stream would hang. That stream then goes on with data that was
 * never made, so every context's next wait reports the error. */
static void finish_earlier(CUstream stream, CUresult status, void *gate)
{
    (void)stream;
    if (status) {
        context_latch_everywhere(status);
        abandon_copy_before((uintptr_t)gate);
    }
    open_gate((uintptr_t)gate);
}

/* Makes the context current, and returns the one that was. A null stream handle means the legacy stream of the current
 * context, so calls on such a stream need this. */
static CUcontext enter(const struct context *context)
{
    CUcontext before = this_thread.current;
    this_thread.current = context->handle;
    return before;
}

CUresult order_signal_copy(const struct stream *stream, uint64_t copy, uint32_t *gate)
{
    *gate = ++last_gate;
    while (atomic_exchange(&closed[*gate % YD_GATES], true) && !session.lost)
        pace_sleep(FULL_NAP_US);
    copies[*gate % YD_GATES] = copy;
    CUcontext before = enter(stream->context);
    CUresult result = callback_launch(
        (struct callback){finish_earlier, (void *)(uintptr_t)*gate, stream->handle, CALLBACK_WITH_STATUS},
        stream->capture ? MODE_WAIT : MODE_BY_CLASS);
    this_thread.current = before;
    if (result) {
        abandon_copy_before(*gate);
        open_gate(*gate);
    }
    return result;
}

CUresult order_signal(const struct stream *stream, uint32_t *gate)
{
    return order_signal_copy(stream, 0, gate);
}

CUresult order_await(const struct stream *stream, uint32_t gate)
{
    CUcontext before = enter(stream->context);
    CUresult result = stream_note_gate(stream->handle, remote_ydAwaitGate(stream->handle, gate));
    this_thread.current = before;
    return result;
}

CUresult order_streams(const struct stream *earlier, const struct stream *later)
{
    uint32_t gate;
    CUresult result = order_signal(earlier, &gate);
    return result ? result : order_await(later, gate);
}

CUresult order_open_stream(const struct context *context, const struct stream **out)
{
    CUstream handle;
    CUcontext before = enter(context);
    CUresult result = stream_create(&handle, CU_STREAM_NON_BLOCKING, 0);
    this_thread.current = before;
    *out = result ? NULL : stream_find(handle);
    return result;
}

/* A temporary stream on the event's server waits for the event now, because the program may record it again as soon as
 * this returns. The program's stream is then ordered after that one. */
CUresult order_after_event(const struct stream *stream, CUevent event, const struct context *of_event)
{
    const struct stream *temporary;
    CUresult result = order_open_stream(of_event, &temporary);
    if (result)
        return result;
    bool shared = event_find(event)->shared;
    result =
        remote_cuStreamWaitEvent_with(OPTIONS(.mode = shared ? MODE_WAIT : MODE_BY_CLASS), temporary->handle, event, 0);
    if (shared)
        result = stream_note_gate(temporary->handle, result);
    if (!result)
        result = order_streams(temporary, stream);
    (void)stream_destroy(temporary->handle);
    return result;
}

CUresult order_refuse(const char *what)
{
    log_error("%s on another server. Ask for devices of one server: --server HOST/0,HOST/1.", what);
    return CUDA_ERROR_NOT_SUPPORTED;
}
