/* Stream-ordered pools. The driver has every pool, and keeps its settings. But the allocations of an ordinary pool come
 * from a heap of the client's, which then also keeps its figures. Graphs' allocations, and pools that have a largest
 * size or can be exported, are left to the driver. host/pool.h has the pools that lie on the host. */
#include "client/host/pool.h"
#include "base/log.h"
#include "client/api/memory.h"
#include "client/heap/heap.h"
#include "client/host/file.h"
#include "client/multi/detour.h"
#include "client/multi/order.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "client/state/graph.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/work/allocation.h"
#include "generated/client.h"
#include "wire/address.h"

struct pool {
    enum { POOL_UNKNOWN, POOL_ORDINARY, POOL_SPECIAL } _Atomic kind; /* unknown for a default or an imported pool */
    CUdevice device;
    atomic_bool in_heap; /* has had an allocation there */
};

OBJECT_STATE(pool_state, struct pool)

/* Guards the `pool` of each device. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct pool *pool_find(CUmemoryPool handle)
{
    return pool_state(object_find(handle, KIND_POOL));
}

static CUmemoryPool current_pool(CUdevice device)
{
    pthread_mutex_lock(&lock);
    CUmemoryPool *pool = &devices[device].pool;
    if (!pool_find(*pool) && remote_cuDeviceGetMemPool_with(OPTIONS(.internal = true), pool, device))
        *pool = NULL;
    CUmemoryPool handle = *pool;
    pthread_mutex_unlock(&lock);
    return handle;
}

static CUresult forget_current_pools(CUresult result)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < device_count; i++)
        devices[i].pool = NULL;
    pthread_mutex_unlock(&lock);
    return result;
}

static bool is_ordinary(CUmemoryPool handle, CUdevice device)
{
    struct pool *pool = pool_find(handle);
    CUmemoryPool standard;
    if (pool && pool->kind == POOL_UNKNOWN &&
        !remote_cuDeviceGetDefaultMemPool_with(OPTIONS(.internal = true), &standard, device) && standard == handle) {
        pool->device = device;
        pool->kind = POOL_ORDINARY;
    }
    return pool && pool->kind == POOL_ORDINARY && pool->device == device;
}

/* Whether the call adds no node to a graph, and has a stream that the driver would take. */
static bool is_direct(const struct stream *stream)
{
    return stream && !stream->capture && context_is_usable(stream->context) && !call_check() && !context_check_if_any();
}

/* Where a capture may forbid the call, the driver is asked with an allocation that is freed at once. */
static CUresult check_capture(const struct stream *stream)
{
    CUdeviceptr address;
    if (!capture_is_strict() && !capture_concerns(stream))
        return CUDA_SUCCESS;
    CUresult result = remote_cuMemAllocAsync(&address, 1, stream->handle);
    return result ? result
                  : remote_cuMemFreeAsync_with(OPTIONS(.mode = MODE_WAIT, .internal = true), address, stream->handle);
}

/* A null pool is the current one of the stream's device. Returns false if the call is left to the driver. */
static bool allocate_in_heap(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream handle, CUresult *result)
{
    const struct stream *stream = stream_find(handle);
    if (!address || !size || size >= ADDRESS_UNIT || !is_direct(stream) ||
        !heap_serves(context_remote(stream->context)))
        return false;
    CUdevice device = stream->context->device;
    struct range range = {
        .span.size = size, .kind = RANGE_POOLED, .pool = pool ? pool : current_pool(device), .device = device};
    if (!is_ordinary(range.pool, device))
        return false;
    pool_find(range.pool)->in_heap = true;
    if (!(*result = check_capture(stream)) && !(*result = heap_allocate(&range, stream)))
        *address = range.span.start;
    return true;
}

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

static CUresult allocate_on_host(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream handle)
{
    const struct stream *stream = stream_find(handle);
    if (address && size && stream && stream->capture) {
        log_warn("a graph cannot allocate from a pool on the host. Allocate before the capture.");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    /* The driver gives the error, or nothing for a size of 0. */
    if (!address || !size || !is_direct(stream))
        return remote_cuMemAllocFromPoolAsync(address, size, pool, handle);
    CUresult result = check_capture(stream);
    return result ? result : host_pool_allocate(pool, size, stream, address);
}

CUresult client_cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    CUresult result;
    if (allocate_in_heap(dptr, bytesize, NULL, hStream, &result))
        return result;
    return note_pooled(dptr, bytesize, hStream, remote_cuMemAllocAsync(dptr, bytesize, hStream));
}

CUresult client_cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool, CUstream hStream)
{
    CUresult result;
    if (host_pool_is(pool))
        return allocate_on_host(dptr, bytesize, pool, hStream);
    if (pool && allocate_in_heap(dptr, bytesize, pool, hStream, &result))
        return result;
    return note_pooled(dptr, bytesize, hStream, remote_cuMemAllocFromPoolAsync(dptr, bytesize, pool, hStream));
}

/* The driver gives the error for whatever the heap does not take. */
static CUresult free_in_heap(CUdeviceptr address, CUstream handle)
{
    struct stream *stream = stream_find(handle);
    struct range range;
    CUresult result = is_direct(stream) ? check_capture(stream) : CUDA_SUCCESS;
    if (result)
        return result;
    if (!is_direct(stream) || !range_take(address, 1 << RANGE_POOLED | 1 << RANGE_PLAIN, &range))
        return remote_cuMemFreeAsync_with(OPTIONS(.mode = MODE_WAIT), address, handle);
    struct fence fence = fence_now(stream);
    heap_free(&range, &fence);
    return CUDA_SUCCESS;
}

CUresult client_cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    struct stream *stream = stream_find(hStream);
    struct range range;
    bool known = range_find(dptr, 1, &range);
    if (known && range.kind == RANGE_MANAGED)
        return CUDA_ERROR_NOT_SUPPORTED; /* as NVIDIA's driver says */
    if (known && range.block && is_direct(stream)) {
        CUresult refusal = check_capture(stream);
        return refusal ? refusal : host_pool_free(dptr, stream);
    }
    struct detour detour;
    CUresult result = detour_begin_for(&detour, &hStream, dptr, NULL);
    if (range_is_in_arena(dptr))
        return detour_end(&detour, result ? result : free_in_heap(dptr, hStream));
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
    if (poolProps && poolProps->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUresult result = remote_cuMemPoolCreate(pool, poolProps);
    if (result || !poolProps)
        return result;
    bool ordinary = poolProps->location.type == CU_MEM_LOCATION_TYPE_DEVICE && !poolProps->handleTypes &&
                    !poolProps->maxSize && !poolProps->usage;
    pool_find(*pool)->device = poolProps->location.id;
    pool_find(*pool)->kind = ordinary ? POOL_ORDINARY : POOL_SPECIAL;
    if (host_is_location(&poolProps->location) && (result = host_pool_note(*pool, poolProps)))
        (void)remote_cuMemPoolDestroy(*pool);
    return result;
}

CUresult client_cuMemPoolDestroy(CUmemoryPool pool)
{
    CUresult result = remote_cuMemPoolDestroy(pool);
    if (!result) {
        heap_end_pool(pool);
        host_pool_note_destroyed(pool);
    }
    return result;
}

CUresult client_cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep)
{
    CUresult result = remote_cuMemPoolTrimTo(pool, minBytesToKeep);
    if (!result) {
        heap_trim(pool, minBytesToKeep);
        host_pool_trim(pool, minBytesToKeep);
    }
    return result;
}

CUresult pools_after_wait(CUresult result)
{
    if (!result)
        host_pools_after_wait();
    return heap_after_wait(result);
}

CUresult client_cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    CUresult result = remote_cuMemPoolSetAttribute(pool, attr, value);
    if (!result && host_pool_is(pool))
        host_pool_set(pool, attr, value);
    else if (!result && attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        heap_set_threshold(pool, *(const cuuint64_t *)value);
    else if (!result && (attr == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || attr == CU_MEMPOOL_ATTR_USED_MEM_HIGH))
        heap_reset_high(pool, attr);
    return result;
}

CUresult client_cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    CUresult result = remote_cuMemPoolGetAttribute(pool, attr, value);
    if (!result)
        host_pool_get(pool, attr, value);
    const struct pool *known = pool_find(pool);
    if (result || !known || !known->in_heap || attr < CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ||
        attr > CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return result;
    struct heap_usage usage = heap_usage(pool);
    *(cuuint64_t *)value = attr == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ? usage.reserved
                           : attr == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH  ? usage.reserved_high
                           : attr == CU_MEMPOOL_ATTR_USED_MEM_CURRENT   ? usage.used
                                                                        : usage.used_high;
    return CUDA_SUCCESS;
}

CUresult client_cuDeviceSetMemPool(CUdevice dev, CUmemoryPool pool)
{
    return forget_current_pools(remote_cuDeviceSetMemPool(dev, pool));
}

CUresult client_cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool)
{
    return forget_current_pools(remote_cuMemSetMemPool(location, type, pool));
}

/* Any pool of the host that the client does not know yet is a default one. */
static CUresult note_found(const CUmemoryPool *pool, const CUmemLocation *location, CUresult result)
{
    if (result || !host_is_location(location))
        return result;
    return host_pool_note(*pool, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = *location});
}

CUresult client_cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location, CUmemAllocationType type)
{
    if (type == CU_MEM_ALLOCATION_TYPE_MANAGED)
        return CUDA_ERROR_NOT_SUPPORTED;
    return note_found(pool_out, location, remote_cuMemGetDefaultMemPool(pool_out, location, type));
}

CUresult client_cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    if (type == CU_MEM_ALLOCATION_TYPE_MANAGED)
        return CUDA_ERROR_NOT_SUPPORTED;
    return note_found(pool, location, remote_cuMemGetMemPool(pool, location, type));
}
