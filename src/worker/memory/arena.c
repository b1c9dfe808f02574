#include "worker/memory/arena.h"

#include "account/spill.h"
#include "base/pace.h"
#include "wire/address.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/core/reading.h"
#include "worker/core/space.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

static _Atomic uint64_t base; /* 0 until the arena is open */
static struct spans chunks;
static uint64_t mapped_size;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static STAILQ_HEAD(, chunk) leaving = STAILQ_HEAD_INITIALIZER(leaving);
static uint64_t queued, unmapped;

static CUresult unmap_pieces(const struct chunk *chunk)
{
    if (chunk->physical.blocks)
        return blocks_unmap(chunk->physical.blocks);
    size_t piece = chunk->physical.count ? chunk->span.size / chunk->physical.count : 0;
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; i < chunk->physical.count && !result; i++)
        result = driver.cuMemUnmap(chunk->span.start + i * piece, piece);
    return result;
}

/* If the driver will not unmap a chunk, its memory is not free, and so it stays charged. */
static void destroy(const struct chunk *chunk)
{
    if (!unmap_pieces(chunk))
        physical_release(&chunk->physical);
}

static void *unmapper_main(void *unused)
{
    context_prepare_thread();
    pthread_mutex_lock(&lock);
    for (;;) {
        while (STAILQ_EMPTY(&leaving))
            pthread_cond_wait(&changed, &lock);
        struct chunk *chunk = STAILQ_FIRST(&leaving);
        STAILQ_REMOVE_HEAD(&leaving, link);
        pthread_mutex_unlock(&lock);
        destroy(chunk);
        free(chunk);
        outbox_put(MESSAGE_UNMAPPED, 0, 0, NULL, 0);
        outbox_flush();
        pthread_mutex_lock(&lock);
        unmapped++;
        pthread_cond_broadcast(&changed);
    }
    return unused;
}

/* The part of the arena that the client may use. */
static uint64_t usable_size(void)
{
    return ADDRESS_UNIT - account_own_block();
}

CUdeviceptr arena_scratch(void)
{
    return base + usable_size();
}

/* The driver fills the window from its top, so the arena lies at the bottom, where it is the same in every worker. */
struct span arena_open(void)
{
    const struct span window = space_window();
    CUdeviceptr start;
    if (base || !physical_init() ||
        driver.cuMemAddressReserve(&start, ADDRESS_UNIT, 0, window.start + ADDRESS_UNIT / 64, 0))
        return (struct span){base, base ? usable_size() : 0};
    /* Another place will do, but only in the window, which is what the client keeps free. */
    if (start - window.start > window.size - ADDRESS_UNIT) {
        driver.cuMemAddressFree(start, ADDRESS_UNIT);
        return (struct span){0};
    }
    int error = pace_start_thread("unmapper", unmapper_main, NULL);
    if (error)
        outbox_exit(error);
    base = start;
    return (struct span){start, usable_size()};
}

bool arena_is_open(void)
{
    return base;
}

bool arena_overlaps(struct span span)
{
    return base && (span.start - base < ADDRESS_UNIT || base - span.start < span.size);
}

CUdeviceptr arena_hide(CUdeviceptr address)
{
    return arena_overlaps((struct span){address, 1}) ? base : address;
}

bool arena_has_room(struct span span)
{
    uint64_t offset = span.start - base;
    return base && offset && offset < usable_size() && span.size && span.size <= usable_size() - offset &&
           (span.start | span.size) % YD_GRANULE == 0 && !spans_find(&chunks, span.start, span.size);
}

static CUresult map_pieces(struct span span, CUdevice device, const struct physical *physical)
{
    const CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t piece = span.size / physical->count, mapped = 0;
    CUresult result = CUDA_SUCCESS;
    while (mapped < physical->count &&
           !(result = driver.cuMemMap(span.start + mapped * piece, piece, 0, physical->pieces[mapped], 0)))
        mapped++;
    if (!result)
        result = driver.cuMemSetAccess(span.start, span.size, &access, 1);
    while (result && mapped--)
        driver.cuMemUnmap(span.start + mapped * piece, piece);
    return result;
}

CUresult arena_map(struct span span, CUdevice device, const struct physical *physical)
{
    CUresult result = physical->blocks ? blocks_map(physical->blocks, device) : map_pieces(span, device, physical);
    if (result) {
        physical_release(physical);
        return result;
    }
    struct chunk *chunk = malloc(sizeof *chunk);
    if (chunk)
        *chunk = (struct chunk){.span = span, .physical = *physical};
    if (!chunk || !spans_add(&chunks, &chunk->span))
        outbox_exit(-ENOMEM);
    mapped_size += span.size;
    return CUDA_SUCCESS;
}

const struct chunk *arena_around(CUdeviceptr address)
{
    return spans_find(&chunks, address, 1);
}

uint64_t arena_mapped_size(void)
{
    return mapped_size;
}

const struct chunk *arena_find(CUdeviceptr address)
{
    const struct chunk *chunk = arena_around(address);
    return chunk && chunk->span.start == address ? chunk : NULL;
}

void arena_unmap(CUdeviceptr address)
{
    if (!base)
        outbox_exit(-EPROTO);
    struct chunk *chunk = (struct chunk *)arena_find(address);
    if (chunk)
        spans_remove(&chunks, &chunk->span);
    else if (!(chunk = calloc(1, sizeof *chunk)))
        outbox_exit(-ENOMEM);
    mapped_size -= chunk->span.size;
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&leaving, chunk, link);
    queued++;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

void arena_await_unmapped(void)
{
    pthread_mutex_lock(&lock);
    for (uint64_t goal = queued; unmapped < goal;)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

void arena_await_unmapped_for(int64_t patience_us)
{
    int64_t end = pace_now_us() + patience_us;
    pthread_mutex_lock(&lock);
    for (int64_t left; unmapped < queued && (left = end - pace_now_us()) > 0;)
        pace_wait(&changed, &lock, left);
    pthread_mutex_unlock(&lock);
}

/* ---- Swapping */

struct chunk *arena_chunk_at(size_t index)
{
    return index < spans_count(&chunks) ? spans_at(&chunks, index) : NULL;
}

bool arena_next_unspilled(const struct chunk *chunk, size_t *index, struct span *part)
{
    const struct blocks *blocks = chunk->physical.blocks;
    while (blocks && *index < blocks->count && blocks->each[*index].is_spilled)
        ++*index;
    if (*index >= (blocks ? blocks->count : 1))
        return false;
    *part = blocks ? blocks_span(blocks, *index) : chunk->span;
    ++*index;
    return true;
}

CUresult arena_vacate(struct chunk *chunk)
{
    reading_revoke(chunk->span);
    if (chunk->physical.blocks)
        return blocks_vacate(chunk->physical.blocks);
    CUresult result = unmap_pieces(chunk);
    if (!result)
        physical_vacate(&chunk->physical);
    return result;
}

CUresult arena_refill(struct chunk *chunk)
{
    if (chunk->physical.blocks)
        return blocks_refill(chunk->physical.blocks);
    CUresult result = physical_refill(chunk->span.size, &chunk->physical);
    if (!result && (result = map_pieces(chunk->span, 0, &chunk->physical)))
        physical_vacate(&chunk->physical);
    return result;
}
