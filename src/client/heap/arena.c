#include "client/heap/arena.h"

#include "client/rpc/receiver.h"
#include "client/state/session.h"
#include "client/support/shortcut.h"
#include "generated/remote.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    /* A program that makes no more chunks than this gets no reserve. */
    CHUNKS_WITHOUT_RESERVE = 2,
    MOST_LEAVING = 512 << 20,
};

struct arena {
    struct remote *remote;
    struct span span;
    bool allocates;
    struct spans chunks;
    uint64_t cursor;     /* where the search for the next chunk's addresses starts */
    struct chunk *spare; /* one granule that is mapped and unused */
    uint64_t waited;     /* how many chunks have cost a round trip */
    uint64_t available;  /* free memory when the worker last said, less what has been mapped since */
    bool has_reserve;
    _Atomic uint64_t cover; /* the part of the reserve that covers no posted chunk */
    struct chunks leaving;  /* still in `chunks`, so that their addresses are not used */
    uint64_t leaving_bytes;
    /* Counts of chunks: those that the worker has been told to unmap, that it has, and that a wait has covered. */
    _Atomic uint64_t tickets, unmapped, awaited;
    atomic_bool is_behind; /* the leaving chunks are too large not to wait for */
};

struct arena *arena_open(struct remote *remote)
{
    struct arena *arena = remote->arena;
    yd_arena opened;
    if (!arena && !remote_ydOpenArena_with(OPTIONS(.server = remote), &opened) && (arena = malloc(sizeof *arena))) {
        *arena = (struct arena){.remote = remote, .span = {opened.base, opened.size}, .allocates = opened.allocates};
        TAILQ_INIT(&arena->leaving);
        remote->arena_span = arena->span;
        remote->arena = arena;
    }
    return arena && arena->span.size ? arena : NULL;
}

bool arena_allocates(const struct arena *arena)
{
    return arena && arena->allocates;
}

uint64_t arena_slack(const struct arena *arena)
{
    return MIN(arena->available / YD_SLACK_SHARE, YD_MOST_RESERVED);
}

/* ---- Addresses */

static void destroy(struct chunk *chunk)
{
    spans_remove(&chunk->arena->chunks, &chunk->span);
    free(chunk);
}

static void forget_unmapped(struct arena *arena)
{
    for (struct chunk *chunk = TAILQ_FIRST(&arena->leaving), *next; chunk && chunk->ticket <= arena->unmapped;
         chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        TAILQ_REMOVE(&arena->leaving, chunk, link);
        arena->leaving_bytes -= chunk->span.size;
        destroy(chunk);
    }
}

/* The first address from `start` on with room for the chunk and a granule on each side, or 0. */
static uint64_t find_room(const struct arena *arena, uint64_t start, size_t size)
{
    uint64_t end = span_end(&arena->span), needed = size + 2UL * YD_GRANULE;
    for (const struct span *other; needed <= end - start; start = span_end(other))
        if (!(other = spans_find(&arena->chunks, start, needed)))
            return start + YD_GRANULE;
    return 0;
}

static struct chunk *place(struct arena *arena, size_t size)
{
    forget_unmapped(arena);
    uint64_t address = arena->cursor ? find_room(arena, arena->cursor, size) : 0;
    if (!address)
        address = find_room(arena, arena->span.start, size);
    struct chunk *chunk = address ? malloc(sizeof *chunk) : NULL;
    if (chunk)
        *chunk = (struct chunk){.span = {address, size}, .arena = arena};
    if (!chunk || !spans_add(&arena->chunks, &chunk->span)) {
        free(chunk);
        return NULL;
    }
    return chunk;
}

static CUresult finish_mapping(struct chunk *placed, struct chunk **chunk, CUresult result)
{
    if (result) {
        destroy(placed);
        return result;
    }
    placed->arena->cursor = span_end(&placed->span);
    *chunk = placed;
    return CUDA_SUCCESS;
}

/* ---- Mapping */

static CUresult back(struct arena *arena, struct span span)
{
    struct call_options options = {.server = arena->remote};
    bool small = span.size <= YD_POSTED_CHUNK;
    if (small && arena->has_reserve && arena->cover < span.size)
        receiver_poll();
    if (small && arena->cover >= span.size) {
        arena->cover -= span.size;
        arena->available -= MIN(arena->available, span.size);
        return remote_ydMapCovered_with(options, span.start, span.size);
    }
    yd_room room;
    bool fill = small && ++arena->waited > CHUNKS_WITHOUT_RESERVE && shortcut_enabled(SHORTCUT_POSTED);
    CUresult result = remote_ydMapChunk_with(options, span.start, span.size, fill, &room);
    if (result)
        return result;
    arena->available = room.available;
    arena->cover += room.reserved;
    arena->has_reserve |= room.reserved != 0;
    return CUDA_SUCCESS;
}

CUresult arena_map(struct arena *arena, size_t size, struct chunk **chunk)
{
    if (size == YD_GRANULE && arena->spare) {
        *chunk = arena->spare;
        arena->spare = NULL;
        return CUDA_SUCCESS;
    }
    struct chunk *placed = place(arena, size);
    return placed ? finish_mapping(placed, chunk, back(arena, placed->span)) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult arena_import(struct arena *arena, size_t size, const yd_export_ref *ref, struct chunk **chunk)
{
    struct chunk *placed = place(arena, size);
    if (!placed)
        return CUDA_ERROR_OUT_OF_MEMORY;
    placed->ref = *ref;
    return finish_mapping(placed, chunk,
                          remote_ydImportChunk_with(OPTIONS(.server = arena->remote), placed->span.start, size, ref));
}

/* ---- Unmapping */

static void send_unmap(struct chunk *chunk)
{
    struct arena *arena = chunk->arena;
    forget_unmapped(arena);
    chunk->ticket = arena->tickets + 1;
    TAILQ_INSERT_TAIL(&arena->leaving, chunk, link);
    arena->leaving_bytes += chunk->span.size;
    if (arena->leaving_bytes > MIN(arena->available / YD_SLACK_SHARE, MOST_LEAVING))
        arena->is_behind = true;
    arena->available += chunk->span.size;
    (void)remote_ydUnmapChunk_with(OPTIONS(.server = arena->remote), chunk->span.start);
    arena->tickets++; /* only now, so that another thread's wait does not count a call that it has overtaken */
}

void arena_unmap(struct chunk *chunk)
{
    struct arena *arena = chunk->arena;
    bool keep = chunk->slab && chunk->span.size == YD_GRANULE && !chunk->exported && !arena->spare;
    if (chunk->exported)
        (void)remote_ydEndExport_with(OPTIONS(.server = arena->remote), &chunk->ref);
    free(chunk->slab);
    buffer_reset(&chunk->fences.list, 0);
    *chunk = (struct chunk){.span = chunk->span, .arena = arena};
    if (keep)
        arena->spare = chunk;
    else
        send_unmap(chunk);
}

struct chunk *arena_next(const struct remote *remote, uint64_t *address)
{
    struct arena *arena = remote->arena;
    for (struct chunk *chunk; arena && (chunk = spans_find(&arena->chunks, *address, UINT64_MAX - *address));) {
        *address = span_end(&chunk->span);
        if (chunk->heap)
            return chunk;
    }
    return NULL;
}

/* The reply follows the confirmation of every posted chunk, so no cover comes back after it. */
bool arena_shrink(struct remote *remote, bool reserve_too)
{
    struct arena *arena = remote->arena;
    if (!arena)
        return false;
    if (arena->spare)
        send_unmap(arena->spare);
    arena->spare = NULL;
    if (!reserve_too || !arena->has_reserve)
        return arena->unmapped < arena->tickets;
    (void)remote_ydDropReserve_with(OPTIONS(.server = remote));
    arena->cover = 0;
    arena->has_reserve = false;
    return true;
}

void arena_await(bool always)
{
    FOR_EACH_REMOTE (remote) {
        struct arena *arena = remote->arena;
        if (!arena || !(atomic_exchange(&arena->is_behind, false) || always))
            continue;
        uint64_t tickets = arena->tickets;
        if (arena->awaited < tickets && !remote_ydAwaitUnmapped_with(OPTIONS(.server = remote)))
            arena->awaited = tickets;
    }
}

void arena_note_mapped(struct remote *remote, uint64_t size)
{
    struct arena *arena = remote->arena;
    if (arena)
        arena->cover += size;
}

void arena_note_unmapped(struct remote *remote)
{
    struct arena *arena = remote->arena;
    if (arena)
        arena->unmapped++;
}
