#include "cpu/memory/stream_ordered.h"

#include "cpu/core/device.h"
#include "cpu/core/pool.h"
#include "cpu/memory/graph_memory.h"
#include "cpu/stream/stream.h"

/* By the type of their location. */
static CUmemoryPool default_pools[CU_MEM_LOCATION_TYPE_HOST_NUMA + 1],
    current_pools[CU_MEM_LOCATION_TYPE_HOST_NUMA + 1];

static CUresult get_pool(CUmemLocationType location, bool current, CUmemoryPool *pool)
{
    REQUIRE(pool);
    if (!default_pools[location])
        TRY(pool_create(location, 0, &default_pools[location]));
    *pool = current && current_pools[location] ? current_pools[location] : default_pools[location];
    return CUDA_SUCCESS;
}

static CUresult set_pool(CUmemLocationType location, CUmemoryPool pool)
{
    REQUIRE(object_is(pool, OBJECT_POOL) && pool->location == location);
    current_pools[location] = pool;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUmemoryPool pool, CUstream stream, size_t size, CUdeviceptr *address)
{
    REQUIRE(address);
    *address = 0;
    if (!size)
        return CUDA_SUCCESS;
    if (stream->capture)
        return pool->location == CU_MEM_LOCATION_TYPE_DEVICE ? graph_memory_capture_alloc(stream, size, address)
                                                             : CUDA_ERROR_NOT_SUPPORTED;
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
    TRY(get_pool(CU_MEM_LOCATION_TYPE_DEVICE, true, &pool));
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
    REQUIRE(region_is_pooled(region) || region->kind == REGION_GRAPH);
    return free_after(region, stream->tail, stream->id);
}

/* No pool can be exported from here, but the client shares one on a NUMA node by itself. */
static CUresult check_host_pool(const CUmemPoolProps *properties)
{
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(properties->location.type != CU_MEM_LOCATION_TYPE_HOST || !properties->handleTypes);
    return properties->handleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? CUDA_ERROR_NOT_SUPPORTED
                                                                               : CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
    DRIVER_ENTER();
    REQUIRE(pool && properties);
    TRY(device_is_host_location(&properties->location) ? check_host_pool(properties)
                                                       : pool_check_properties(properties));
    return pool_create(properties->location.type, properties->maxSize, pool);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    DRIVER_ENTER();
    REQUIRE(object_is(pool, OBJECT_POOL) && pool != default_pools[pool->location]);
    if (pool == current_pools[pool->location])
        current_pools[pool->location] = NULL;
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
    return get_pool(CU_MEM_LOCATION_TYPE_DEVICE, false, pool);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    return get_pool(CU_MEM_LOCATION_TYPE_DEVICE, true, pool);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    return set_pool(CU_MEM_LOCATION_TYPE_DEVICE, pool);
}

static CUresult check_pool_kind(const CUmemLocation *location, CUmemAllocationType type)
{
    REQUIRE(location);
    if (type != CU_MEM_ALLOCATION_TYPE_PINNED)
        return CUDA_ERROR_NOT_SUPPORTED;
    return device_is_host_location(location) ? CUDA_SUCCESS : device_check_location(location);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    DRIVER_ENTER();
    TRY(check_pool_kind(location, type));
    return get_pool(location->type, false, pool);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    DRIVER_ENTER();
    TRY(check_pool_kind(location, type));
    return get_pool(location->type, true, pool);
}

CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool)
{
    DRIVER_ENTER();
    TRY(check_pool_kind(location, type));
    return set_pool(location->type, pool);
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

/* A pool's own device always has full access. */
CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count)
{
    DRIVER_ENTER();
    REQUIRE(object_is(pool, OBJECT_POOL) && (access || !count));
    for (size_t i = 0; i < count; i++) {
        TRY(device_check_location(&access[i].location));
        if (access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE && pool->location == CU_MEM_LOCATION_TYPE_DEVICE)
            return CUDA_ERROR_INVALID_DEVICE;
        pool->access = access[i].flags;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool pool, CUmemLocation *location)
{
    DRIVER_ENTER();
    REQUIRE(flags && object_is(pool, OBJECT_POOL));
    TRY(device_check_location(location));
    *flags = pool->access;
    return CUDA_SUCCESS;
}
