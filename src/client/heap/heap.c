#include "client/heap/heap.h"

#include "client/rpc/owed_wait.h"
#include "client/state/device.h"
#include "client/state/stats.h"
#include "generated/remote.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    SLAB_LIMIT = 1 << 20,
    /* NVIDIA's pools do not round allocations up to granules. So a pool packs those that would lose most by it. */
    WIDE_SLAB = 32 << 20,
    WIDE_SLAB_LIMIT = 4 << 20,
};

struct heap {
    const void *owner; /* a context or a pool; null once a pool has been destroyed */
    bool is_pool;
    uint64_t threshold; /* how much it may keep reserved when the program synchronises */
    struct heap_usage usage;
    struct chunks slabs; /* that hold allocations; the one that last gave memory comes first */
    struct chunks empty; /* chunks of any kind that hold none */
    uint64_t empty_bytes;
    LIST_ENTRY(heap) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, heap) heaps;
static atomic_bool any_surplus;       /* a heap may have empty chunks beyond its threshold */
static uint64_t last_id = 1ULL << 62; /* far from the driver's own identifiers of buffers */

static struct heap *obtain_locked(const void *owner, bool is_pool)
{
    struct heap *heap = LIST_FIRST(&heaps);
    while (heap && heap->owner != owner)
        heap = LIST_NEXT(heap, link);
    if (!heap && (heap = malloc(sizeof *heap))) {
        *heap = (struct heap){.owner = owner, .is_pool = is_pool};
        TAILQ_INIT(&heap->slabs);
        TAILQ_INIT(&heap->empty);
        LIST_INSERT_HEAD(&heaps, heap, link);
    }
    return heap;
}

/* The wait comes after the lock, so that other threads can allocate meanwhile. */
static void unlock_and_await(bool always)
{
    pthread_mutex_unlock(&lock);
    arena_await(always);
}

bool heap_serves(struct remote *remote)
{
    if (!shortcut_enabled(SHORTCUT_ARENAS))
        return false;
    pthread_mutex_lock(&lock);
    bool serves = arena_allocates(arena_open(remote));
    pthread_mutex_unlock(&lock);
    return serves;
}

/* ---- Chunks */

static void enlist(struct chunk *chunk)
{
    struct heap *heap = chunk->heap;
    if (!chunk->allocations) {
        TAILQ_INSERT_HEAD(&heap->empty, chunk, link);
        heap->empty_bytes += chunk->span.size;
        any_surplus |= heap->usage.reserved > heap->threshold;
    } else if (chunk->slab) {
        TAILQ_INSERT_HEAD(&heap->slabs, chunk, link);
    }
}

static void delist(struct chunk *chunk)
{
    struct heap *heap = chunk->heap;
    if (!chunk->allocations) {
        TAILQ_REMOVE(&heap->empty, chunk, link);
        heap->empty_bytes -= chunk->span.size;
    } else if (chunk->slab) {
        TAILQ_REMOVE(&heap->slabs, chunk, link);
    }
}

static void adopt(struct heap *heap, struct chunk *chunk)
{
    chunk->heap = heap;
    heap->usage.reserved += chunk->span.size;
    heap->usage.reserved_high = MAX(heap->usage.reserved_high, heap->usage.reserved);
    enlist(chunk);
}

static void release(struct chunk *chunk)
{
    delist(chunk);
    chunk->heap->usage.reserved -= chunk->span.size;
    arena_unmap(chunk);
}

/* Releases empty chunks, the longest unused first, while the heap has more than `keep` bytes. */
static void trim_locked(struct heap *heap, uint64_t keep)
{
    for (struct chunk *chunk = TAILQ_LAST(&heap->empty, chunks), *next; chunk && heap->usage.reserved > keep;
         chunk = next) {
        next = TAILQ_PREV(chunk, chunks, link);
        if (fences_are_passed(&chunk->fences))
            release(chunk);
    }
}

static void trim_all_locked(bool to_thresholds)
{
    any_surplus = false;
    for (struct heap *heap = LIST_FIRST(&heaps), *next; heap; heap = next) {
        next = LIST_NEXT(heap, link);
        trim_locked(heap, to_thresholds ? heap->threshold : 0);
        any_surplus |= heap->empty_bytes && heap->usage.reserved > heap->threshold;
        if (!heap->owner && !heap->usage.reserved) {
            LIST_REMOVE(heap, link);
            free(heap);
        }
    }
}

/* ---- Allocating */

/* The chunk that an allocation needs. */
struct shape {
    size_t size;
    bool is_slab;
};

static struct shape shape_for(const struct heap *heap, size_t size, bool short_of_memory)
{
    if (size <= SLAB_LIMIT)
        return (struct shape){YD_GRANULE, true};
    if (heap->is_pool && size <= WIDE_SLAB_LIMIT && !short_of_memory)
        return (struct shape){WIDE_SLAB, true};
    return (struct shape){round_up(size, YD_GRANULE), false};
}

static size_t unit_of(const struct chunk *chunk)
{
    return chunk->span.size / SLAB_UNITS;
}

static unsigned units_for(const struct chunk *chunk, size_t size)
{
    return round_up(size, unit_of(chunk)) / unit_of(chunk);
}

static struct chunk *find_slab(const struct heap *heap, size_t size, const struct stream *stream)
{
    size_t slab_size = shape_for(heap, size, false).size;
    struct chunk *chunk;
    TAILQ_FOREACH (chunk, &heap->slabs, link)
        if (chunk->span.size == slab_size && slab_find(chunk->slab, units_for(chunk, size)) >= 0 &&
            fences_precede(&chunk->fences, stream))
            break;
    return chunk;
}

/* The smallest that suits. A pool may use a chunk that is a quarter too large, or any when memory is short. Memory that
 * has been exported is not used again, since a handle must not come to mean another allocation. */
static struct chunk *find_empty(const struct heap *heap, struct shape shape, const struct stream *stream,
                                bool short_of_memory)
{
    size_t most = !heap->is_pool || shape.is_slab ? shape.size : short_of_memory ? SIZE_MAX : shape.size / 4 * 5;
    struct chunk *chunk, *best = NULL;
    TAILQ_FOREACH (chunk, &heap->empty, link) {
        if (!chunk->slab == shape.is_slab || chunk->exported || chunk->span.size < shape.size ||
            chunk->span.size > most || !fences_precede(&chunk->fences, stream))
            continue;
        best = chunk;
        if (chunk->span.size == shape.size)
            break;
        most = chunk->span.size - 1;
    }
    return best;
}

/* Chunks are neither split nor joined. So before a heap grows well past the most that has been used of it, it gives up
 * the empty ones that have not suited. */
static CUresult grow(struct heap *heap, struct arena *arena, struct shape shape, struct chunk **chunk)
{
    uint64_t ample = MAX(heap->usage.used_high, heap->usage.used + shape.size) / 4 * 5 + YD_MOST_RESERVED;
    trim_locked(heap, heap->is_pool ? ample - shape.size : 0);
    struct slab *slab = shape.is_slab ? slab_create() : NULL;
    CUresult result = shape.is_slab && !slab ? CUDA_ERROR_OUT_OF_MEMORY : arena_map(arena, shape.size, chunk);
    if (result) {
        free(slab);
        return result;
    }
    (*chunk)->slab = slab;
    adopt(heap, *chunk);
    return CUDA_SUCCESS;
}

static void count_allocation(struct chunk *chunk, size_t size, int change)
{
    struct heap_usage *usage = &chunk->heap->usage;
    delist(chunk);
    chunk->allocations += change;
    enlist(chunk);
    usage->used += change * size;
    usage->used_high = MAX(usage->used_high, usage->used);
}

static CUresult enter(struct chunk *chunk, struct range *range, size_t offset)
{
    range->span.start = chunk->span.start + offset;
    range->chunk = chunk;
    range->buffer_id = ++last_id;
    if (!range_add(range))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (chunk->slab)
        slab_take(chunk->slab, offset / unit_of(chunk), units_for(chunk, range->span.size));
    count_allocation(chunk, range->span.size, 1);
    return CUDA_SUCCESS;
}

static CUresult allocate_locked(struct range *range, const struct stream *stream, bool short_of_memory)
{
    struct heap *heap = range->pool ? obtain_locked(range->pool, true) : obtain_locked(range->context, false);
    struct arena *arena = arena_open(device_remote(range->device));
    size_t size = range->span.size;
    if (!heap || !arena)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct shape shape = shape_for(heap, size, short_of_memory);
    struct chunk *chunk = shape_for(heap, size, false).is_slab ? find_slab(heap, size, stream) : NULL;
    if (!chunk)
        chunk = find_empty(heap, shape, stream, short_of_memory);
    CUresult result = chunk ? CUDA_SUCCESS : grow(heap, arena, shape, &chunk);
    if (result)
        return result;
    return enter(chunk, range, chunk->slab ? slab_find(chunk->slab, units_for(chunk, size)) * unit_of(chunk) : 0);
}

CUresult heap_allocate(struct range *range, const struct stream *stream)
{
    pthread_mutex_lock(&lock);
    CUresult result = allocate_locked(range, stream, false);
    unlock_and_await(false);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        heap_reclaim();
        pthread_mutex_lock(&lock);
        result = allocate_locked(range, stream, true);
        unlock_and_await(false);
    }
    if (!result)
        stats_shortcut(SHORTCUT_ARENAS);
    return result;
}

/* ---- Freeing */

void heap_free(const struct range *range, const struct fence *fence)
{
    pthread_mutex_lock(&lock);
    struct chunk *chunk = range->chunk;
    struct heap *heap = chunk->heap;
    if (fence)
        fences_add(&chunk->fences, *fence);
    if (chunk->slab)
        slab_give(chunk->slab, (range->span.start - chunk->span.start) / unit_of(chunk),
                  units_for(chunk, range->span.size));
    count_allocation(chunk, range->span.size, -1);
    if (!heap->is_pool || !heap->owner)
        trim_locked(heap, 0);
    unlock_and_await(false);
}

bool heap_can_keep(const struct range *range)
{
    pthread_mutex_lock(&lock);
    const struct chunk *chunk = range->chunk;
    trim_locked(chunk->heap, 0);
    bool can = chunk->heap->empty_bytes + chunk->span.size <= arena_slack(chunk->arena);
    pthread_mutex_unlock(&lock);
    return can;
}

CUresult heap_after_wait(CUresult result)
{
    if (result || !any_surplus)
        return result;
    pthread_mutex_lock(&lock);
    trim_all_locked(true);
    unlock_and_await(false);
    return result;
}

static bool shrink_arenas_locked(bool reserves_too)
{
    bool any = false;
    FOR_EACH_REMOTE (remote)
        any |= arena_shrink(remote, reserves_too);
    return any;
}

void heap_catch_up(void)
{
    owed_wait_pay();
    pthread_mutex_lock(&lock);
    trim_all_locked(true);
    shrink_arenas_locked(false);
    unlock_and_await(true);
}

/* A copy of the fences on the empty chunks of a pool or, for null, on all chunks. */
static struct buffer collect_fences(const void *pool)
{
    struct fences all = {0};
    pthread_mutex_lock(&lock);
    FOR_EACH_REMOTE (remote) {
        uint64_t address = 0;
        for (const struct chunk *chunk; (chunk = arena_next(remote, &address));)
            if (!pool || (chunk->heap->owner == pool && !chunk->allocations))
                fences_merge(&all, &chunk->fences);
    }
    pthread_mutex_unlock(&lock);
    return all.list;
}

/* NVIDIA's pools too make an allocation follow another stream's free, if they cannot grow. */
bool heap_reclaim(void)
{
    owed_wait_pay();
    struct fences fences = {collect_fences(NULL)};
    fences_await(&fences);
    buffer_reset(&fences.list, 0);
    pthread_mutex_lock(&lock);
    trim_all_locked(false);
    bool any = shrink_arenas_locked(true);
    unlock_and_await(true);
    return any;
}

void heap_end_context(CUcontext context)
{
    pthread_mutex_lock(&lock);
    FOR_EACH_REMOTE (remote) {
        uint64_t address = 0;
        for (struct chunk *chunk; (chunk = arena_next(remote, &address));)
            if (chunk->heap->owner == context)
                release(chunk);
    }
    for (struct heap *heap = LIST_FIRST(&heaps); heap; heap = LIST_NEXT(heap, link))
        if (heap->owner == context)
            heap->owner = NULL;
    trim_all_locked(true);
    shrink_arenas_locked(true);
    unlock_and_await(true);
}

/* ---- Other processes */

CUresult heap_export(const struct range *range, yd_export_ref *ref)
{
    pthread_mutex_lock(&lock);
    struct chunk *chunk = range->chunk;
    CUresult result = chunk->exported ? CUDA_SUCCESS : remote_ydExportChunk(&chunk->ref, chunk->span.start);
    chunk->exported = !result;
    *ref = chunk->ref;
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult heap_import(struct range *range, const yd_export_ref *ref)
{
    pthread_mutex_lock(&lock);
    struct heap *heap = obtain_locked(range->context, false);
    struct arena *arena = arena_open(device_remote(range->device));
    struct chunk *chunk;
    CUresult result = heap && arena ? arena_import(arena, round_up(span_end(&range->span), YD_GRANULE), ref, &chunk)
                                    : CUDA_ERROR_MAP_FAILED;
    if (!result) {
        adopt(heap, chunk);
        if ((result = enter(chunk, range, range->span.start)))
            release(chunk);
    }
    unlock_and_await(false);
    return result;
}

/* ---- Pools */

void heap_set_threshold(CUmemoryPool pool, uint64_t threshold)
{
    pthread_mutex_lock(&lock);
    struct heap *heap = obtain_locked(pool, true);
    if (heap)
        heap->threshold = threshold;
    any_surplus = true;
    pthread_mutex_unlock(&lock);
}

/* The program may know from an event that a free is done, of which the client has heard nothing. */
void heap_trim(CUmemoryPool pool, uint64_t keep)
{
    struct fences fences = {collect_fences(pool)};
    fences_ask(&fences);
    buffer_reset(&fences.list, 0);
    pthread_mutex_lock(&lock);
    struct heap *heap = obtain_locked(pool, true);
    for (struct chunk *chunk = heap ? TAILQ_FIRST(&heap->empty) : NULL, *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (heap->usage.reserved - chunk->span.size >= keep && fences_are_passed(&chunk->fences))
            release(chunk);
    }
    unlock_and_await(true);
}

struct heap_usage heap_usage(CUmemoryPool pool)
{
    pthread_mutex_lock(&lock);
    const struct heap *heap = obtain_locked(pool, true);
    struct heap_usage usage = heap ? heap->usage : (struct heap_usage){0};
    pthread_mutex_unlock(&lock);
    return usage;
}

void heap_reset_high(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    pthread_mutex_lock(&lock);
    struct heap *heap = obtain_locked(pool, true);
    if (heap && attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        heap->usage.used_high = heap->usage.used;
    else if (heap)
        heap->usage.reserved_high = heap->usage.reserved;
    pthread_mutex_unlock(&lock);
}

void heap_end_pool(CUmemoryPool pool)
{
    pthread_mutex_lock(&lock);
    struct heap *heap = obtain_locked(pool, true);
    if (heap) {
        heap->owner = NULL;
        heap->threshold = 0;
    }
    trim_all_locked(true);
    unlock_and_await(false);
}
