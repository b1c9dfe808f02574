#include "client/memory/submit.h"

#include "client/memory/coherence.h"
#include "client/memory/early.h"
#include "client/memory/pointer_scan.h"
#include "client/rpc/call.h"
#include "client/rpc/function.h"
#include "client/state/range.h"
#include "client/state/thread.h"
#include "wire/codec.h"

/* A cached answer about a function is keyed by the settings of its name, so the name must be known by then. */
static void describe_functions(const struct wire_call *call, const uint64_t *arguments)
{
    for (unsigned i = 0; i < call->count; i++)
        if (call->parameters[i].kind == KIND_FUNCTION || call->parameters[i].kind == KIND_KERNEL)
            function_find((CUfunction)arguments[i]);
}

static void ignore_handle(struct codec *codec, enum handle_kind kind, uint64_t *value)
{
    (void)codec, (void)kind, (void)value;
}

/* The encoded request holds the arguments and all that they point to. If encoding fails, call_remote says so. */
static void scan_arguments(const struct wire_call *call, const uint64_t *arguments)
{
    struct buffer *request = &this_thread.frame;
    size_t new_at;
    thread_register();
    request->size = 0;
    codec_write_request(&(struct codec){.handle = ignore_handle}, call, arguments, request, &new_at);
    pointer_scan(request->bytes, request->size, MATCH_STRONG);
}

CUresult submit_call(const struct wire_call *call, struct call_options options, uint64_t *arguments)
{
    CUresult result = call_check();
    if (result)
        return result;
    if (options.mode != MODE_POST)
        describe_functions(call, arguments);
    if (call->flags & CALL_EXPOSES && pointer_scan_is_needed())
        scan_arguments(call, arguments);
    /* Recording an event reads no memory, and work that waits for the event sends the host's writes when it comes. */
    bool may_read = call->flags & CALL_WORK && call->opcode != OP_ydRecordEvent;
    if (may_read || (call->flags & CALL_EXPOSES && range_totals.wanted))
        result = coherence_prepare();
    if (!result && call->flags & CALL_WORK)
        result = early_before_work(call, arguments);
    return result ? result : call_remote(call, options, arguments);
}
