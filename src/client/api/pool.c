/* Stream-ordered pools. */
#include "client/api/memory.h"
#include "client/multi/detour.h"
#include "client/multi/order.h"
#include "client/state/context.h"
#include "client/state/graph.h"
#include "client/state/range.h"
#include "client/work/allocation.h"
#include "generated/client.h"

/* The driver chooses these addresses by a rule of its own, and a pointer must say which server it belongs to. */
static CUresult note_pooled(CUdeviceptr *address, size_t size, CUstream handle, CUresult result)
{
    const struct stream *stream = stream_find(handle);
    if (result || !size || !stream)
        return result;
    const struct remote *owner = range_owner(*address);
    if (owner && owner != context_remote(stream->context)) {
        (void)remote_cuMemFreeAsync_with(OPTIONS(.mode = MODE_WAIT), *address, handle);
        return order_refuse("a stream-ordered pool was given the addresses of memory");
    }
    struct range range = {.span = {*address, size}, .kind = RANGE_POOLED, .device = stream->context->device};
    range_add(&range);
    if (stream->capture)
        graph_note_allocation(range.span);
    return CUDA_SUCCESS;
}

CUresult client_cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return note_pooled(dptr, bytesize, hStream, remote_cuMemAllocAsync(dptr, bytesize, hStream));
}

CUresult client_cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool, CUstream hStream)
{
    return note_pooled(dptr, bytesize, hStream, remote_cuMemAllocFromPoolAsync(dptr, bytesize, pool, hStream));
}

CUresult client_cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    const struct stream *stream = stream_find(hStream);
    struct range range;
    if (range_find(dptr, 1, &range) && range.kind == RANGE_MANAGED)
        return CUDA_ERROR_NOT_SUPPORTED; /* as NVIDIA's driver says */
    struct detour detour;
    CUresult result = detour_begin_for(&detour, &hStream, dptr, NULL);
    bool taken = range_take(dptr, 1 << RANGE_POOLED | 1 << RANGE_PLAIN, &range);
    bool sure = taken && range.kind == RANGE_POOLED && stream && !stream->capture;
    if (!result)
        result = remote_cuMemFreeAsync_with(OPTIONS(.mode = sure ? MODE_POST : MODE_WAIT), dptr, hStream);
    result = detour_end(&detour, result);
    if (result && taken)
        range_add(&range);
    return result;
}

CUresult client_cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    if (poolProps &&
        (memory_is_on_host(&poolProps->location) || poolProps->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED))
        return CUDA_ERROR_NOT_SUPPORTED;
    return remote_cuMemPoolCreate(pool, poolProps);
}

CUresult client_cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location, CUmemAllocationType type)
{
    if (memory_is_on_host(location) || type == CU_MEM_ALLOCATION_TYPE_MANAGED)
        return CUDA_ERROR_NOT_SUPPORTED;
    return remote_cuMemGetDefaultMemPool(pool_out, location, type);
}

CUresult client_cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    if (memory_is_on_host(location) || type == CU_MEM_ALLOCATION_TYPE_MANAGED)
        return CUDA_ERROR_NOT_SUPPORTED;
    return remote_cuMemGetMemPool(pool, location, type);
}
