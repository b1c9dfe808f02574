#include "client/work/allocation.h"

#include "client/memory/coherence.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/range.h"
#include "client/state/thread.h"
#include "client/work/wait.h"
#include "generated/remote.h"

struct range allocation_range(enum range_kind kind, struct span span)
{
    const struct context *context = context_current();
    return (struct range){
        .span = span,
        .kind = kind,
        .context = kind == RANGE_MAPPED ? NULL : this_thread.current,
        .device = context ? context->device : 0,
        .closed = kind == RANGE_MAPPED,
    };
}

/* A failure to add the range is ignored: calls on memory that the table lacks just wait for the driver's answer. */
CUresult allocation_note(enum range_kind kind, const CUdeviceptr *address, size_t size, CUresult result)
{
    if (!result && size) {
        struct range range = allocation_range(kind, (struct span){*address, size});
        range_add(&range);
    }
    return result;
}

static bool is_owned(const struct range *range, const void *owner)
{
    return range->context == owner || range->image == owner;
}

void allocation_drop_owned(const void *owner)
{
    for (struct range range = {.span.start = UINT64_MAX}; range_search(is_owned, owner, range.span.start, &range);) {
        if (range.state != RANGE_DEVICE_ONLY)
            (void)wait_for_all_contexts();
        if (range_take(range.span.start, ~0U, &range) && range.state != RANGE_DEVICE_ONLY)
            coherence_end(&range);
    }
}

CUresult allocation_check_capture(void)
{
    CUdeviceptr address;
    if (!capture_is_strict())
        return CUDA_SUCCESS;
    CUresult result = remote_cuMemAlloc_v2(&address, 1);
    return result ? result : remote_cuMemFree_v2_with(OPTIONS(.internal = true), address);
}

/* The range leaves the table first, because the address may be another thread's as soon as the driver has it back. */
CUresult allocation_give_back(CUdeviceptr address, unsigned kinds, CUresult (*call)(CUdeviceptr address))
{
    struct range range;
    bool taken = range_take(address, kinds, &range);
    CUresult result = call(address);
    if (result && taken)
        range_add(&range);
    return result;
}

/* The failure of a posted call is left for the program's next wait, since a free that fails frees nothing. */
static CUresult await_context(struct context *context)
{
    CUresult result = context ? wait_for_context(context->handle) : CUDA_SUCCESS;
    if (!result || context->fault || call_check())
        return result;
    context->latched = result;
    return CUDA_SUCCESS;
}

CUresult allocation_await_users(const struct range *range)
{
    struct context *owner = context_find(range->context), *current = context_current();
    CUresult result = await_context(owner);
    return result || !current || current == owner || current->device != range->device ? result : await_context(current);
}
