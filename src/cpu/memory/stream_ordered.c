#include "cpu/memory/stream_ordered.h"

#include "cpu/core/device.h"
#include "cpu/core/pool.h"
#include "cpu/memory/graph_memory.h"
#include "cpu/stream/stream.h"

static CUmemoryPool default_pool, current_pool;

static CUresult get_pool(bool current, CUmemoryPool *pool)
{
    REQUIRE(pool);
    if (!default_pool)
        TRY(pool_create(0, &default_pool));
    *pool = current && current_pool ? current_pool : default_pool;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUmemoryPool pool, CUstream stream, size_t size, CUdeviceptr *address)
{
    REQUIRE(address);
    *address = 0;
    if (!size)
        return CUDA_SUCCESS;
    if (stream->capture)
        return graph_memory_capture_alloc(stream, size, address);
    return pool_take(pool, size, stream->id, &stream->tail, address);
}

static CUresult free_after(struct region *region, struct task *last_use, uint64_t stream_id)
{
    if (region->kind == REGION_GRAPH)
        return graph_memory_free(region, last_use);
    return pool_put(region, last_use, stream_id);
}

CUresult stream_ordered_free(CUcontext context, struct region *region)
{
    struct task *all = NULL;
    CUresult result = streams_join(context, false, &all);
    if (result == CUDA_SUCCESS)
        result = free_after(region, all, 0);
    task_release(all);
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    STREAM_ENTER_WORK(stream);
    CUmemoryPool pool;
    TRY(get_pool(true, &pool));
    return allocate(pool, stream, size, address);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream)
{
    STREAM_ENTER_WORK(stream);
    REQUIRE(object_is(pool, OBJECT_POOL));
    return allocate(pool, stream, size, address);
}

/* Memory from cuMemAlloc may be freed in stream order too. */
static CUresult free_plain(CUdeviceptr address, CUstream stream)
{
    TRY(stream_drain(stream));
    struct region *region = region_find(address);
    REQUIRE(region && region->kind == REGION_DEVICE);
    region_destroy(region);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    STREAM_ENTER_WORK(stream);
    if (!address)
        return CUDA_SUCCESS;
    struct work *work;
    if (stream->capture) {
        TRY(graph_free_work_create(address, &work));
        return stream_submit(stream, work);
    }
    struct region *region = region_find(address);
    REQUIRE(region && region->base == address);
    if (region->managed)
        return CUDA_ERROR_NOT_SUPPORTED;
    TRY(stream_order(stream));
    if (region->kind == REGION_DEVICE)
        return free_plain(address, stream);
    REQUIRE(region->kind == REGION_POOLED || region->kind == REGION_GRAPH);
    return free_after(region, stream->tail, stream->id);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    DRIVER_ENTER();
    REQUIRE(pool);
    TRY(pool_check_properties(properties));
    return pool_create(properties->maxSize, pool);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    DRIVER_ENTER();
    REQUIRE(object_is(pool, OBJECT_POOL) && pool != default_pool);
    if (pool == current_pool)
        current_pool = NULL;
    object_unregister(&pool->object);
    pools_trim(false);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    DRIVER_ENTER();
    REQUIRE(object_is(pool, OBJECT_POOL));
    pool_trim(pool, keep);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    return get_pool(false, pool);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    return get_pool(true, pool);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    REQUIRE(object_is(pool, OBJECT_POOL));
    current_pool = pool;
    return CUDA_SUCCESS;
}

static CUresult check_pool_kind(const CUmemLocation *location, CUmemAllocationType type)
{
    REQUIRE(location);
    bool supported = type == CU_MEM_ALLOCATION_TYPE_PINNED && location->type == CU_MEM_LOCATION_TYPE_DEVICE;
    return supported ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    TRY(check_pool_kind(location, type));
    return cuDeviceGetDefaultMemPool(pool, location->id);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    TRY(check_pool_kind(location, type));
    return cuDeviceGetMemPool(pool, location->id);
}

CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool)
{
    TRY(check_pool_kind(location, type));
    return cuDeviceSetMemPool(location->id, pool);
}

static bool is_reuse_policy(CUmemPool_attribute attribute)
{
    return attribute >= CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES &&
           attribute <= CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    DRIVER_ENTER();
    REQUIRE(object_is(pool, OBJECT_POOL) && value && attribute > 0 && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    pool_trim(pool, pool->release_threshold);
    const uint64_t sizes[] = {
        [CU_MEMPOOL_ATTR_RELEASE_THRESHOLD] = pool->release_threshold,
        [CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] = pool->reserved,
        [CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH] = pool->reserved_high,
        [CU_MEMPOOL_ATTR_USED_MEM_CURRENT] = pool->used,
        [CU_MEMPOOL_ATTR_USED_MEM_HIGH] = pool->used_high,
    };
    if (is_reuse_policy(attribute))
        *(int *)value = pool->reuse[attribute];
    else
        *(uint64_t *)value = sizes[attribute];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    DRIVER_ENTER();
    REQUIRE(object_is(pool, OBJECT_POOL) && value);
    if (is_reuse_policy(attribute))
        pool->reuse[attribute] = *(int *)value != 0;
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->release_threshold = *(uint64_t *)value;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && *(uint64_t *)value == 0)
        pool->reserved_high = pool->reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && *(uint64_t *)value == 0)
        pool->used_high = pool->used;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

/* A pool's own device always has full access, and there is no other device, so this only checks its arguments. */
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count)
{
    DRIVER_ENTER();
    REQUIRE(object_is(pool, OBJECT_POOL) && (access || !count));
    for (size_t i = 0; i < count; i++) {
        TRY(device_check_location(&access[i].location));
        if (access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            return CUDA_ERROR_INVALID_DEVICE;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool pool, CUmemLocation *location)
{
    DRIVER_ENTER();
    REQUIRE(flags && object_is(pool, OBJECT_POOL));
    TRY(device_check_location(location));
    *flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}
