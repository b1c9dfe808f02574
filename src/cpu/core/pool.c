#include "cpu/core/pool.h"

#include "cpu/core/device.h"
#include "cpu/core/pointers.h"

#include <stdlib.h>

struct free_block {
    struct region *region;
    struct task *last_use;
    uint64_t stream_id; /* of the stream that freed it, or 0 */
    LIST_ENTRY(free_block) in_pool;
};

static struct pointers pools; /* destroyed ones too, until their memory is gone */

CUresult pool_create(CUmemLocationType location, size_t max_bytes, CUmemoryPool *out)
{
    CUmemoryPool pool = malloc(sizeof *pool);
    if (!pool || pointers_append(&pools, pool) != CUDA_SUCCESS) {
        free(pool);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *pool = (struct CUmemPoolHandle_st){.location = location,
                                        .access = location == CU_MEM_LOCATION_TYPE_DEVICE
                                                      ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                      : CU_MEM_ACCESS_FLAGS_PROT_NONE,
                                        .max_bytes = max_bytes ? max_bytes : SIZE_MAX,
                                        .reuse = {0, 1, 1, 1}};
    object_register(&pool->object, OBJECT_POOL);
    *out = pool;
    return CUDA_SUCCESS;
}

static struct region *take_block(struct free_block *block)
{
    struct region *region = block->region;
    LIST_REMOVE(block, in_pool);
    task_release(block->last_use);
    free(block);
    return region;
}

void pool_trim(CUmemoryPool pool, uint64_t keep)
{
    for (struct free_block *block = LIST_FIRST(&pool->free_blocks), *next; block && pool->reserved > keep;
         block = next) {
        next = LIST_NEXT(block, in_pool);
        if (task_done(block->last_use)) {
            pool->reserved -= block->region->mapped_bytes;
            region_destroy(take_block(block));
        }
    }
}

void pools_trim(bool all)
{
    for (size_t i = pools.count; i-- > 0;) {
        CUmemoryPool pool = pools.items[i];
        bool destroyed = !pool->object.kind;
        pool_trim(pool, all || destroyed ? 0 : pool->release_threshold);
        if (destroyed && !pool->reserved) {
            pointers_remove_at(&pools, i);
            free(pool);
        }
    }
}

/* A block normally suits only if this stream can use it without waiting, and it is less than twice the size. When
 * memory is short, any block that is large enough does. */
static struct free_block *find_block(CUmemoryPool pool, uint64_t stream_id, size_t size, bool short_of_memory)
{
    for (struct free_block *block = LIST_FIRST(&pool->free_blocks); block; block = LIST_NEXT(block, in_pool)) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that LIST_REMOVE updates the list's head */
        size_t room = block->region->mapped_bytes;
        bool ready = block->stream_id == stream_id || task_done(block->last_use);
        bool close_fit = room / 2 < round_up(size, region_page_size());
        if (room >= size && (short_of_memory || (ready && close_fit)))
            return block;
    }
    return NULL;
}

static CUresult grow(CUmemoryPool pool, size_t size, struct region **region)
{
    pool_trim(pool, size > pool->max_bytes - pool->reserved ? 0 : pool->release_threshold);
    if (pool->reserved > pool->max_bytes || size > pool->max_bytes - pool->reserved)
        return CUDA_ERROR_OUT_OF_MEMORY;
    enum region_kind kind = pool->location == CU_MEM_LOCATION_TYPE_DEVICE ? REGION_POOLED : REGION_POOLED_ON_HOST;
    TRY(region_allocate(NULL, kind, size, region));
    (*region)->owner = pool;
    pool->reserved += (*region)->mapped_bytes;
    if (pool->reserved > pool->reserved_high)
        pool->reserved_high = pool->reserved;
    return CUDA_SUCCESS;
}

CUresult pool_take(CUmemoryPool pool, size_t size, uint64_t stream_id, struct task **tail, CUdeviceptr *address)
{
    struct region *region = NULL;
    struct free_block *block = find_block(pool, stream_id, size, false);
    if (!block && grow(pool, size, &region) != CUDA_SUCCESS)
        block = find_block(pool, stream_id, size, true);
    if (block) {
        TRY(task_join(tail, block->last_use));
        region = take_block(block);
        region->freed = false;
        region->id = driver_new_id();
        region->size = size;
    }
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pool->used += size;
    if (pool->used > pool->used_high)
        pool->used_high = pool->used;
    *address = region->base;
    return CUDA_SUCCESS;
}

CUresult pool_put(struct region *region, struct task *last_use, uint64_t stream_id)
{
    CUmemoryPool pool = region->owner;
    struct free_block *block = malloc(sizeof *block);
    if (!block)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *block = (struct free_block){.region = region, .last_use = task_retain(last_use), .stream_id = stream_id};
    LIST_INSERT_HEAD(&pool->free_blocks, block, in_pool);
    pool->used -= region->size;
    region->freed = true;
    return CUDA_SUCCESS;
}

CUresult pool_check_properties(const CUmemPoolProps *properties)
{
    REQUIRE(properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(device_check_location(&properties->location) == CUDA_SUCCESS);
    return properties->handleTypes == CU_MEM_HANDLE_TYPE_NONE ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}
