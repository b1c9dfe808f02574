/* The physical memory behind the arena, and the reserve that is held ahead of the client's allocations. Only the
 * dispatcher may change the reserve. */
#pragma once

#include "worker/limits/quota.h"
#include "worker/memory/blocks.h"

enum { PHYSICAL_MOST_PIECES = YD_POSTED_CHUNK / YD_GRANULE };

/* The memory of one chunk: a single piece of the chunk's size, or a piece for each granule. In a lease that may
 * spill it has no pieces, but blocks. */
struct physical {
    unsigned count;
    CUmemGenericAllocationHandle pieces[PHYSICAL_MOST_PIECES];
    struct charge *charge; /* null for another process's memory */
    struct blocks *blocks;
};

/* Returns whether the first device can give memory that may be shared with other workers. Call it before the rest. */
bool physical_init(void);

/* Charges the lease, and takes new memory from the driver. */
CUresult physical_create(size_t size, struct physical *physical);

/* Takes granules out of the reserve, with their charge. */
CUresult physical_take_reserved(size_t size, struct physical *physical);

void physical_release(const struct physical *physical);

/* Fills the reserve as far as `available` bytes of free memory allow. Returns how many bytes it has added. */
uint64_t physical_fill_reserve(uint64_t available);

void physical_drop_reserve(void);
uint64_t physical_reserve_size(void);

/* For swapping: these give the memory back to the driver and take new memory, and leave the charge as it is. */
void physical_vacate(struct physical *physical);
CUresult physical_refill(size_t size, struct physical *physical);
uint64_t physical_vacate_reserve(void);
CUresult physical_refill_reserve(uint64_t size);
