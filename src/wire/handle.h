/* Handles: the names that the program and the wire have for the driver's objects, and the table that both ends keep of
 * them. A handle holds its kind, a generation and an index, so a stale or foreign one is never taken for a live one. */
#pragma once

#include "base/buffer.h"

#include <stdatomic.h>

/* Frozen: the numbers are part of each handle. */
enum handle_kind {
    KIND_NONE,
    KIND_CONTEXT,
    KIND_GREEN,
    KIND_STREAM,
    KIND_EVENT,
    KIND_MODULE,
    KIND_LIBRARY,
    KIND_FUNCTION,
    KIND_KERNEL,
    KIND_LINKER,
    KIND_ARRAY,
    KIND_MIPMAP,
    KIND_TEXREF,
    KIND_SURFREF,
    KIND_GRAPH,
    KIND_NODE,
    KIND_EXEC,
    KIND_POOL,
    KIND_USER_OBJECT,
    KIND_RESOURCES,
    KIND_ALLOCATION,
    KIND_DEVICE, /* an ordinal, translated like a handle but in no table */
    KIND_CALLBACK,
    KIND_TRANSFER,
};

enum {
    HANDLE_INDEX_BITS = 22,
    HANDLE_PAGE = 1024,
    /* The client picks indices below this for what it creates. Workers pick the rest, for what their drivers hand
     * out. */
    HANDLE_WORKER_FIRST = 1 << (HANDLE_INDEX_BITS - 1),
};

/* Every entry begins with this. Entries are never freed, so look-ups need no lock. For any change the caller locks. */
struct handle_entry {
    _Atomic uint64_t handle; /* 0 while the entry is free */
    uint32_t generation;
};

struct handle_table {
    size_t entry_size;
    uint32_t first_index, index_count; /* of those that this end picks */
    uint32_t picked;
    struct buffer reusable;
    uint8_t *_Atomic pages[(1 << HANDLE_INDEX_BITS) / HANDLE_PAGE];
};

static inline enum handle_kind handle_kind(uint64_t handle)
{
    return handle >> 40 & 0x3f;
}

static inline uint32_t handle_index(uint64_t handle)
{
    return handle >> 4 & ((1 << HANDLE_INDEX_BITS) - 1);
}

/* Whether a handle can stand where `kind` is asked for. CUDA accepts a CUkernel where it asks for a CUfunction. */
static inline bool handle_fits(uint64_t handle, enum handle_kind kind)
{
    return handle_kind(handle) == kind || (kind == KIND_FUNCTION && handle_kind(handle) == KIND_KERNEL);
}

/* Whether the value means the same to every driver: null, and the names of the default streams. */
static inline bool handle_is_constant(uint64_t handle, enum handle_kind kind)
{
    return handle == 0 || (kind == KIND_STREAM && handle <= 2);
}

/* The live entry at a handle's index, of whatever kind and generation. */
static inline void *handle_occupant(struct handle_table *table, uint64_t handle)
{
    uint8_t *page = table->pages[handle_index(handle) / HANDLE_PAGE];
    struct handle_entry *entry = page ? (void *)(page + handle_index(handle) % HANDLE_PAGE * table->entry_size) : NULL;
    return entry && entry->handle ? entry : NULL;
}

static inline void *handle_find(struct handle_table *table, uint64_t handle)
{
    struct handle_entry *entry = handle_occupant(table, handle);
    return entry && entry->handle == handle ? entry : NULL;
}

/* Both return a zeroed entry, or null if there is no room. A claim is for a handle that the other end picked, and
 * fails while its index is in use. */
void *handle_pick(struct handle_table *table, enum handle_kind kind);
void *handle_claim(struct handle_table *table, uint64_t handle);
void handle_release(struct handle_table *table, void *entry);

/* For a table that takes another's place. The first enters a handle that the other has picked. The second goes on from
 * the other's `count` picked indices and their generations, so that no handle is given twice. */
void *handle_pick_again(struct handle_table *table, uint64_t handle);
bool handle_take_over(struct handle_table *table, const uint32_t *generations, uint32_t count);
void handle_list_generations(struct handle_table *table, struct buffer *out);

/* The two halves of handle_release: the first frees the entry, and the second lets its index be picked again. */
uint32_t handle_vacate(void *entry);
void handle_recycle(struct handle_table *table, uint32_t index);

/* Returns the live entry that follows `*cursor`, which starts at 0. */
void *handle_next(struct handle_table *table, uint32_t *cursor);
