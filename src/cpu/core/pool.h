/* Memory pools: the blocks that stream-ordered frees leave behind for later allocations. The calls on pools are in
 * memory/stream_ordered.c. */
#pragma once

#include "cpu/core/object.h"
#include "cpu/core/region.h"
#include "cpu/core/task.h"

struct CUmemPoolHandle_st {
    struct object object;
    CUmemLocationType location;
    CUmemAccess_flags access; /* the device's. It is only remembered. */
    size_t max_bytes;
    uint64_t release_threshold;
    uint64_t reserved, reserved_high, used, used_high;
    int reuse[CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES + 1];
    LIST_HEAD(, free_block) free_blocks;
};

/* A `max_bytes` of 0 means no limit. */
CUresult pool_create(CUmemLocationType location, size_t max_bytes, CUmemoryPool *pool);

/* Allocates for the stream with this id and tail. If it reuses a block that work may still be using, it makes `*tail`
 * wait for that work. */
CUresult pool_take(CUmemoryPool pool, size_t size, uint64_t stream_id, struct task **tail, CUdeviceptr *address);

/* Returns a block to its pool. Work may use it until `last_use` has finished. `stream_id` is of the stream that frees
 * it, or 0. */
CUresult pool_put(struct region *region, struct task *last_use, uint64_t stream_id);

/* Unmaps free blocks that no work uses any more, until the pool reserves at most `keep` bytes. */
void pool_trim(CUmemoryPool pool, uint64_t keep);

/* Trims every pool to its release threshold, or to nothing if `all` is set. CUDA does the former whenever a stream, an
 * event or a context is synchronised. */
void pools_trim(bool all);

CUresult pool_check_properties(const CUmemPoolProps *properties);
