#include "client/multi/detour.h"

#include "client/multi/order.h"
#include "client/rpc/primary.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/work/stream.h"

CUresult detour_begin(struct detour *detour, const struct stream *stream, struct remote *remote, CUcontext context,
                      bool with_legacy)
{
    *detour = (struct detour){.stream = stream};
    CUresult result = context ? CUDA_SUCCESS : primary_provide(remote);
    const struct context *host = context ? context_find(context) : device_context_on(remote);
    if (!result)
        result = host ? order_open_stream(host, &detour->temporary) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (!result)
        result = order_streams(stream, detour->temporary);
    if (result || !with_legacy || &host->legacy == stream)
        return result;
    detour->legacy = &host->legacy;
    return order_streams(detour->legacy, detour->temporary);
}

CUresult detour_begin_for(struct detour *detour, CUstream *stream, uint64_t address, CUcontext context)
{
    *detour = (struct detour){0};
    const struct stream *known = session_has_several() ? stream_find(*stream) : NULL;
    struct remote *owner = known && !known->capture ? range_owner(address) : NULL;
    if (!owner || owner == context_remote(known->context))
        return CUDA_SUCCESS;
    CUresult result = detour_begin(detour, known, owner, context, false);
    if (!result)
        *stream = detour->temporary->handle;
    return result;
}

CUresult detour_end(const struct detour *detour, CUresult result)
{
    if (!detour->temporary)
        return result;
    uint32_t gate;
    CUresult ended = order_signal_copy(detour->temporary, detour->direct_copy, &gate);
    if (!ended)
        ended = order_await(detour->stream, gate);
    if (!ended && detour->legacy)
        ended = order_await(detour->legacy, gate);
    (void)stream_destroy(detour->temporary->handle);
    return result ? result : ended;
}
