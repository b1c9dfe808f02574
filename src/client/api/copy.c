#include "client/api/copy.h"

#include "client/multi/copy.h"
#include "client/multi/order.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/thread.h"
#include "client/work/copy.h"
#include "client/work/copy_plan.h"
#include "client/work/stream.h"
#include "client/work/wait.h"
#include "generated/submit.h"

static bool is_empty(const CUDA_MEMCPY3D *copy)
{
    return !copy->WidthInBytes || !copy->Height || !copy->Depth;
}

CUresult copy_for_graph(const CUDA_MEMCPY3D *copy, uint64_t *key)
{
    struct plan plan = {.copy = copy};
    CUresult result = is_empty(copy) ? CUDA_ERROR_INVALID_VALUE : plan_locate(&plan);
    if (result)
        return result;
    *key = plan_key(&plan);
    result = plan_check(&plan);
    return result ? result : copy_mirror_ends(&plan);
}

CUresult copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream, enum copy_when when)
{
    stream = stream_resolve(stream, CU_STREAM_LEGACY);
    const struct stream *known = stream_find(stream);
    if (this_thread.in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    bool has_context = known && stream && (!this_thread.current || context_current());
    CUresult result = has_context ? known->context->fault : context_check();
    if (result || !copy)
        return result ? result : CUDA_ERROR_INVALID_VALUE;
    if (is_empty(copy))
        return capture_count ? remote_cuMemcpyAsync_with(OPTIONS(.mode = MODE_WAIT), 0, 0, 0, stream) : CUDA_SUCCESS;
    struct plan plan = {.copy = copy, .stream = stream};
    if ((result = plan_locate(&plan)))
        return result;
    bool here = end_is_in_client(&plan.to) || end_is_in_client(&plan.from);
    bool hosted = here || plan.to.residence == IN_MIRRORED || plan.from.residence == IN_MIRRORED;
    bool captured = known && known->capture;
    bool waits = (when == COPY_NOW && hosted) ||
                 (when == COPY_SNAPSHOT && plan.from.residence != IN_DEVICE && plan.from.residence != IN_PAGEABLE);
    plan.wait_follows = waits;

    if (!captured && end_is_host(&plan.to) && end_is_host(&plan.from))
        return copy_within_client(&plan);
    if (known && copy_spans_servers(&plan))
        result =
            captured ? order_refuse("a graph cannot copy memory that is") : copy_across_servers(&plan, known, when);
    else if (!captured)
        result = copy_on_one_server(&plan);
    else if (!(result = copy_mirror_ends(&plan)))
        result = copy_within_worker(&plan);
    return !result && waits ? wait_for_stream(stream) : result;
}
