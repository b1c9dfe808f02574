#include "client/host/pool.h"

#include "client/host/file.h"
#include "client/memory/alias.h"
#include "client/memory/ceiling.h"
#include "client/memory/coherence.h"
#include "client/memory/pinned_zone.h"
#include "client/state/progress.h"
#include "client/support/shortcut.h"
#include "client/work/fence.h"
#include "client/work/wait.h"
#include "generated/remote.h"
#include "wire/address.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

/* Where a block lies in its pool's file. It is also what an exported pointer holds. */
struct place {
    uint64_t file_id, offset, size;
};

_Static_assert(sizeof(struct place) <= sizeof(CUmemPoolPtrExportData), "it must fit the program's");

struct host_block {
    struct host_pool *pool;
    uint64_t address;
    struct place place;
    bool is_freed;
    struct fences fences; /* of its free */
    LIST_ENTRY(host_block) entry;
};

struct figure {
    uint64_t now, high;
};

struct host_pool {
    CUmemoryPool handle; /* null once it is destroyed. It then stays until its last block has gone. */
    struct host_header header;
    int file; /* -1 unless it can be exported, or is imported */
    bool is_imported;
    uint64_t file_size, threshold;
    unsigned blocks;
    struct figure used, reserved;
    LIST_HEAD(, host_block) freed;
    LIST_ENTRY(host_pool) entry;
};

/* Held across round trips. Taken before coherence.c's `changing`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, host_pool) pools;
static atomic_bool any; /* has there ever been one */

static struct host_pool *find_locked(CUmemoryPool handle)
{
    struct host_pool *pool = handle ? LIST_FIRST(&pools) : NULL;
    while (pool && pool->handle != handle)
        pool = LIST_NEXT(pool, entry);
    return pool;
}

/* Returns with the lock held, unless it returns null. */
static struct host_pool *enter(CUmemoryPool handle)
{
    if (!any)
        return NULL;
    pthread_mutex_lock(&lock);
    struct host_pool *pool = find_locked(handle);
    if (!pool)
        pthread_mutex_unlock(&lock);
    return pool;
}

/* An imported pool counts nothing. A fall is a rise by the negated size. */
static void count(const struct host_pool *pool, struct figure *figure, uint64_t rise)
{
    figure->now += pool->is_imported ? 0 : rise;
    figure->high = MAX(figure->high, figure->now);
}

/* ---- Blocks */

static uint64_t pages_of(uint64_t size)
{
    return round_up(size, ADDRESS_PAGE);
}

static CUresult map_block(const struct host_block *block, const struct range *range)
{
    const struct span pages = address_pages(range->span);
    if (!pinned_zone_map(range->span, range->layout) ||
        (range->is_in_file && !host_file_map(block->pool->file, block->place.offset, pages)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return range->is_in_file ? alias_claim(pages) : CUDA_SUCCESS;
}

/* Releasing pinned memory frees the file's pages too, and those of an imported block are the exporter's. */
static void keep_exporters_pages(const struct host_block *block)
{
    if (block->pool->is_imported)
        address_close((struct span){block->address, pages_of(block->place.size)});
}

static CUresult add_range(struct host_block *block, const struct context *context)
{
    const struct host_pool *pool = block->pool;
    bool is_staged = shortcut_enabled(SHORTCUT_STAGING);
    enum pinned_layout layout;
    if (!(block->address = pinned_zone_take(block->place.size, &layout)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* Linux would not tell of another process's writes, so a block in a file has the layout that is not tracked. */
    struct range range = {.span = {block->address, block->place.size},
                          .kind = RANGE_PINNED,
                          .state = is_staged ? RANGE_STAGED : RANGE_WANTED,
                          .certain = !is_staged,
                          .context = context ? context->handle : NULL,
                          .device = context ? context->device : 0,
                          .pool = pool->handle,
                          .block = block,
                          .is_in_file = pool->file >= 0,
                          .layout = pool->file >= 0 ? PINNED_PACKED : layout};
    CUresult result = ceiling_charge(range.span);
    if (!result && ((result = map_block(block, &range)) || !range_add(&range))) {
        result = result ? result : CUDA_ERROR_OUT_OF_MEMORY;
        alias_release(block->address);
        ceiling_refund(range.span);
    }
    if (result) {
        keep_exporters_pages(block);
        pinned_zone_release(block->address);
    }
    return result;
}

static CUresult add_block(struct host_pool *pool, struct place place, const struct context *context,
                          struct host_block **out)
{
    struct host_block *block = malloc(sizeof *block);
    if (block)
        *block = (struct host_block){.pool = pool, .place = place};
    CUresult result = block ? add_range(block, context) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result) {
        free(block);
        return result;
    }
    pool->blocks++;
    count(pool, &pool->reserved, pages_of(place.size));
    *out = block;
    return CUDA_SUCCESS;
}

/* A worker's driver waits for the device before it unpins memory, and a kernel may be waiting for this thread. */
static void release_if_unused(struct host_block *block)
{
    struct range range;
    if (!fences_are_passed(&block->fences) || !range_find(block->address, 1, &range) ||
        (range.state != RANGE_STAGED && !progress_is_idle()))
        return;
    coherence_withdraw(range.span);
    range_take(block->address, 1 << RANGE_PINNED, &range);
    alias_release(block->address);
    keep_exporters_pages(block);
    coherence_end(&range);
    block->pool->blocks--;
    count(block->pool, &block->pool->reserved, -pages_of(block->place.size));
    LIST_REMOVE(block, entry);
    buffer_reset(&block->fences.list, 0);
    free(block);
}

static void trim_locked(struct host_pool *pool, uint64_t keep)
{
    for (struct host_block *block = LIST_FIRST(&pool->freed), *next; block; block = next) {
        next = LIST_NEXT(block, entry);
        if (pool->is_imported || pool->reserved.now > keep)
            release_if_unused(block);
    }
    if (pool->handle || pool->blocks)
        return;
    LIST_REMOVE(pool, entry);
    if (pool->file >= 0)
        close(pool->file);
    free(pool);
}

/* Takes a block off its pool's list of freed ones. Accepts null. */
static struct host_block *revive(struct host_block *block)
{
    if (block) {
        LIST_REMOVE(block, entry);
        block->is_freed = false;
    }
    return block;
}

static struct host_block *reuse_block(struct host_pool *pool, size_t size)
{
    struct host_block *block = LIST_FIRST(&pool->freed);
    while (block && (block->place.size != size || !fences_are_passed(&block->fences)))
        block = LIST_NEXT(block, entry);
    return revive(block);
}

/* No offset is used twice, since an importer may not have unmapped a freed block yet. */
static CUresult take_block(struct host_pool *pool, size_t size, const struct context *context, struct host_block **out)
{
    if ((*out = reuse_block(pool, size)))
        return CUDA_SUCCESS;
    const struct place place = {pool->header.id, pool->file_size, size};
    if (pool->file >= 0 && !host_file_grow(pool->file, pool->file_size += pages_of(size)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return add_block(pool, place, context, out);
}

static CUresult allocate_locked(struct host_pool *pool, size_t size, const struct context *context,
                                CUdeviceptr *address)
{
    uint64_t most = pool->header.pool.maxSize, memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * ADDRESS_PAGE;
    if (size > memory || (most && pool->used.now + size > most))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct host_block *block;
    CUresult result = take_block(pool, size, context, &block);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !LIST_EMPTY(&pool->freed)) {
        LIST_FOREACH (block, &pool->freed, entry)
            fences_await(&block->fences);
        if (!(block = reuse_block(pool, size)))
            trim_locked(pool, 0);
        result = block ? CUDA_SUCCESS : take_block(pool, size, context, &block);
    }
    if (result)
        return result;
    count(pool, &pool->used, size);
    *address = block->address;
    return CUDA_SUCCESS;
}

bool host_pool_is(CUmemoryPool handle)
{
    bool is_found = enter(handle);
    if (is_found)
        pthread_mutex_unlock(&lock);
    return is_found;
}

CUresult host_pool_allocate(CUmemoryPool handle, size_t size, const struct stream *stream, CUdeviceptr *address)
{
    struct host_pool *pool = enter(handle);
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result =
        pool->is_imported ? CUDA_ERROR_NOT_PERMITTED : allocate_locked(pool, size, stream->context, address);
    pthread_mutex_unlock(&lock);
    return result;
}

static struct host_block *find_live_locked(CUdeviceptr address)
{
    struct range range;
    bool is_live =
        range_find(address, 1, &range) && range.block && range.span.start == address && !range.block->is_freed;
    return is_live ? range.block : NULL;
}

CUresult host_pool_free(CUdeviceptr address, struct stream *stream)
{
    const struct fence fence = stream ? fence_now(stream) : (struct fence){0};
    pthread_mutex_lock(&lock);
    struct host_block *block = find_live_locked(address);
    if (block) {
        if (stream)
            fences_add(&block->fences, fence);
        block->is_freed = true;
        LIST_INSERT_HEAD(&block->pool->freed, block, entry);
        count(block->pool, &block->pool->used, -block->place.size);
    }
    pthread_mutex_unlock(&lock);
    return block ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Pools */

/* Takes over `file`. */
static CUresult add_pool(CUmemoryPool handle, const struct host_header *header, int file, bool is_imported)
{
    pthread_mutex_lock(&lock);
    bool is_known = find_locked(handle);
    struct host_pool *pool = is_known ? NULL : malloc(sizeof *pool);
    if (pool) {
        *pool = (struct host_pool){.handle = handle, .header = *header, .file = file, .is_imported = is_imported};
        LIST_INSERT_HEAD(&pools, pool, entry);
        any = true;
    } else if (file >= 0) {
        close(file);
    }
    pthread_mutex_unlock(&lock);
    return pool || is_known ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult host_pool_note(CUmemoryPool handle, const CUmemPoolProps *properties)
{
    struct host_header header = {.use = HOST_POOL, .pool = *properties};
    bool is_shareable = properties->handleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    int file = is_shareable ? host_file_create(&header) : -1;
    return is_shareable && file < 0 ? CUDA_ERROR_OPERATING_SYSTEM : add_pool(handle, &header, file, false);
}

void host_pool_note_destroyed(CUmemoryPool handle)
{
    struct host_pool *pool = enter(handle);
    if (!pool)
        return;
    pool->handle = NULL;
    pool->threshold = 0;
    trim_locked(pool, 0);
    pthread_mutex_unlock(&lock);
}

void host_pool_trim(CUmemoryPool handle, uint64_t keep)
{
    struct host_pool *pool = enter(handle);
    if (!pool)
        return;
    trim_locked(pool, keep);
    pthread_mutex_unlock(&lock);
}

void host_pool_set(CUmemoryPool handle, CUmemPool_attribute attribute, const void *value)
{
    struct host_pool *pool = enter(handle);
    if (!pool)
        return;
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->threshold = *(const cuuint64_t *)value;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
        pool->reserved.high = pool->reserved.now;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        pool->used.high = pool->used.now;
    pthread_mutex_unlock(&lock);
}

void host_pool_get(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    const struct host_pool *pool = enter(handle);
    if (!pool)
        return;
    if (attribute >= CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        *(cuuint64_t *)value = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ? pool->reserved.now
                               : attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH  ? pool->reserved.high
                               : attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT   ? pool->used.now
                                                                                 : pool->used.high;
    pthread_mutex_unlock(&lock);
}

void host_pools_after_wait(void)
{
    if (!any)
        return;
    pthread_mutex_lock(&lock);
    for (struct host_pool *pool = LIST_FIRST(&pools), *next; pool; pool = next) {
        next = LIST_NEXT(pool, entry);
        trim_locked(pool, pool->threshold);
    }
    pthread_mutex_unlock(&lock);
}

/* One that has outlasted its own context may be pinned in any. */
static bool may_be_pinned_in(const struct range *range, const void *context)
{
    return range->block && (range->context == context || !range->context);
}

static void forget_context(struct range *range)
{
    range->context = NULL;
}

void host_pools_end_context(CUcontext context)
{
    for (struct range range = {.span.start = UINT64_MAX};
         any && range_search(may_be_pinned_in, context, range.span.start, &range);) {
        if (range.state != RANGE_STAGED)
            (void)wait_for_all_contexts();
        coherence_withdraw(range.span);
        range_update(range.span, forget_context);
    }
}

/* ---- Sharing */

bool host_pool_export(CUmemoryPool handle, unsigned long long flags, int *fd, CUresult *result)
{
    const struct host_pool *pool = enter(handle);
    if (!pool)
        return false;
    *result = pool->file < 0 || flags ? CUDA_ERROR_INVALID_VALUE : host_file_export(pool->file, fd);
    pthread_mutex_unlock(&lock);
    return true;
}

/* The importer's driver gets a pool like the exporter's, for its settings. */
bool host_pool_import(int fd, unsigned long long flags, CUmemoryPool *handle, CUresult *result)
{
    struct host_header header;
    if (!host_file_read(fd, HOST_POOL, &header))
        return false;
    if ((*result = flags ? CUDA_ERROR_INVALID_VALUE : remote_cuMemPoolCreate(handle, &header.pool)))
        return true;
    int file = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if ((*result = file < 0 ? CUDA_ERROR_OPERATING_SYSTEM : add_pool(*handle, &header, file, true)))
        (void)remote_cuMemPoolDestroy(*handle);
    return true;
}

bool host_pool_export_block(CUdeviceptr address, CUmemPoolPtrExportData *data, CUresult *result)
{
    struct range range;
    if (!range_find(address, 1, &range) || !range.block)
        return false;
    pthread_mutex_lock(&lock);
    const struct host_block *block = find_live_locked(address);
    *result = data && block && block->pool->file >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (!*result)
        memcpy(memset(data, 0, sizeof *data), &block->place, sizeof block->place);
    pthread_mutex_unlock(&lock);
    return true;
}

/* The exporter may have used a block again that is still mapped here. */
static struct host_block *reuse_import(struct host_pool *pool, struct place place)
{
    struct host_block *block = LIST_FIRST(&pool->freed);
    while (block && memcmp(&block->place, &place, sizeof place) != 0)
        block = LIST_NEXT(block, entry);
    return revive(block);
}

CUresult host_pool_import_block(CUmemoryPool handle, const CUmemPoolPtrExportData *data, CUdeviceptr *address)
{
    struct host_pool *pool = data && address ? enter(handle) : NULL;
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    struct place place;
    memcpy(&place, data, sizeof place);
    struct host_block *block = NULL;
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (pool->is_imported && place.file_id == pool->header.id && place.size && place.size < ADDRESS_UNIT)
        result = (block = reuse_import(pool, place)) ? CUDA_SUCCESS : add_block(pool, place, context_current(), &block);
    if (!result)
        *address = block->address;
    pthread_mutex_unlock(&lock);
    return result;
}
