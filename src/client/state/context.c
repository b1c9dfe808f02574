#include "client/state/context.h"

#include "base/log.h"
#include "client/state/capture.h"
#include "client/state/object.h"
#include "client/state/range.h"
#include "client/state/thread.h"

atomic_bool context_any_green;

struct context *context_init(struct object *object, CUdevice device)
{
    struct context *context = context_state(object);
    context->handle = object_handle(object);
    context->device = device;
    context->legacy.context = context;
    return context;
}

struct context *context_next_active(uint32_t *cursor)
{
    for (struct object *object; (object = handle_next(&objects, cursor));)
        if (handle_kind(object->entry.handle) == KIND_CONTEXT && context_state(object)->active)
            return context_state(object);
    return NULL;
}

/* After an illegal address: says what to try, if the cause may be pinned memory that was never mirrored. */
static void hint_at_staging(void)
{
    if ((range_totals.staged[0].size && !range_totals.shared) || range_totals.staged[1].size)
        log_warn("a kernel used an illegal address. If it reaches pinned memory through a pointer that it was never "
                 "given as such, run with YONDER_DISABLE=staging.");
}

CUresult context_check(void)
{
    const struct context *context = context_current();
    if (!context || !context->active)
        return this_thread.current ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
    return context->fault;
}

void context_note_error(struct context *context, CUresult error)
{
    capture_doubt();
    if (context && wire_error_is_sticky(error) && !atomic_exchange(&context->fault, error) &&
        error == CUDA_ERROR_ILLEGAL_ADDRESS)
        hint_at_staging();
}

void context_note_failure(CUcontext handle, unsigned opcode, CUresult error)
{
    struct context *context = context_find(handle);
    context_note_error(context, error);
    if (wire_error_is_sticky(error))
        return;
    const char *call = opcode < OP_LIMIT ? wire_calls[opcode].name : NULL, *name = wire_error_name(error);
    CUresult none = CUDA_SUCCESS;
    if (!context || atomic_compare_exchange_strong(&context->latched, &none, error))
        log_error("%s failed with %s after it had returned, and the next wait reports that. "
                  "YONDER_DISABLE=posted makes it fail at the call.",
                  call ? call : "a call", name ? name : "an unknown error");
}

void context_latch_everywhere(CUresult error)
{
    uint32_t cursor = 0;
    for (struct context *context; (context = context_next_active(&cursor));)
        atomic_compare_exchange_strong(&context->latched, &(CUresult){CUDA_SUCCESS}, error);
}

CUresult context_report(struct context *context, CUresult result)
{
    if (!context || !context->latched || (result && result != CUDA_ERROR_NOT_READY))
        return result;
    CUresult latched = atomic_exchange(&context->latched, CUDA_SUCCESS);
    return latched ? latched : result;
}
