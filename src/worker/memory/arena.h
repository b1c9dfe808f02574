/* The arena: a range of addresses in which the client places chunks of device memory, and the table of those chunks.
 * client/heap/arena.h describes the scheme. Only the dispatcher may open the arena or use the table. */
#pragma once

#include "worker/memory/physical.h"

struct chunk {
    struct span span;
    struct physical physical;
    STAILQ_ENTRY(chunk) link; /* while it waits to be unmapped */
};

/* Reserves the addresses, the first time. The span is empty if the driver cannot back an arena. */
struct span arena_open(void);

bool arena_is_open(void);
bool arena_overlaps(struct span span);

/* An address of the arena as one that nothing is mapped at, and any other as it is. The driver's functions for virtual
 * memory would accept a chunk, although to the program it is no such memory. */
CUdeviceptr arena_hide(CUdeviceptr address);

/* Whether a chunk could be mapped there. */
bool arena_has_room(struct span span);

/* Maps the memory and opens it to the device. The chunk takes it over. On failure it is released. */
CUresult arena_map(struct span span, CUdevice device, const struct physical *physical);

/* The chunk that starts at the address, or null. */
const struct chunk *arena_find(CUdeviceptr address);

/* The chunk that has the address, or null. */
const struct chunk *arena_around(CUdeviceptr address);

/* The size of all chunks. */
uint64_t arena_mapped_size(void);

/* In a lease that may spill: a place with room for a block, where no chunk can be. */
CUdeviceptr arena_scratch(void);

/* Has a thread of its own unmap and release the chunk, and then send MESSAGE_UNMAPPED. That is sent, in order, for an
 * address with no chunk too, since the client cannot know that a posted mapping has failed. */
void arena_unmap(CUdeviceptr address);

/* Waits for the chunks that have been given to arena_unmap so far. */
void arena_await_unmapped(void);

/* The same with a limit, for the dispatcher while the device may have work that waits for a later call. */
void arena_await_unmapped_for(int64_t patience_us);

/* The chunks in the order of their addresses, and then null. */
struct chunk *arena_chunk_at(size_t index);

/* Iterates over the parts of a chunk that are not spilled. `index` starts at 0. */
bool arena_next_unspilled(const struct chunk *chunk, size_t *index, struct span *part);

/* For swapping: the first takes the memory from under a chunk of this process's, which keeps its place and its charge.
 * The second puts new memory there. */
CUresult arena_vacate(struct chunk *chunk);
CUresult arena_refill(struct chunk *chunk);
