/* The memory of a chunk that may spill. It is cut into blocks, each an allocation of the driver's own, on the device or
 * in host memory. All but the last have the same size, a power of two. These functions charge nothing. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

struct block {
    CUmemGenericAllocationHandle handle; /* 0 while it has no memory */
    bool is_spilled;
    /* See memory/heat.h. */
    float heat;
    uint64_t epoch;
    uint64_t begins_until; /* the epoch until which an array is taken to begin in this block */
    uint64_t used_at;      /* how many bytes had been named in all when a kernel last named it, or 0 */
    uint64_t launch;       /* the last for which heat_foresee has found it */
};

struct blocks {
    struct span span;
    size_t unit, count;
    struct block each[];
};

/* `on_device` describes the arena's memory. */
void blocks_init(const CUmemAllocationProp *on_device);

/* A table of blocks with no memory yet, or null. */
struct blocks *blocks_create(struct span span, size_t unit);

/* Releases their memory too, which must not be mapped. */
void blocks_destroy(struct blocks *blocks);

struct span blocks_span(const struct blocks *blocks, size_t index);

/* Gives the block memory, on the side that it says. */
CUresult blocks_back(struct blocks *blocks, size_t index);

/* Gives the block another process's memory, wherever that lies. */
CUresult blocks_import(struct blocks *blocks, size_t index, int fd);

/* Maps all, and opens them to the device. On failure none is mapped. */
CUresult blocks_map(const struct blocks *blocks, CUdevice device);
CUresult blocks_unmap(const struct blocks *blocks);

/* Clears those in host memory, before they are mapped. NVIDIA's driver can be set not to. */
CUresult blocks_clear_spilled(const struct blocks *blocks);

/* Moves a block to the other side, and keeps its address and its bytes. Nothing may use it meanwhile. `scratch` is a
 * reserved address with room for a block. Returns false, having changed nothing, if the driver cannot. */
bool blocks_move(struct blocks *blocks, size_t index, CUdeviceptr scratch, CUstream stream);

/* Two blocks of the same size, which are to change sides. */
struct block_pair {
    struct block_place {
        struct blocks *blocks;
        size_t index;
    } spilled, resident;
};

/* As blocks_move for both of each pair, of which all have one size. It makes one block of host memory and releases
 * one, however many pairs there are, since that takes several times as long as the rest of a move. */
bool blocks_exchange(const struct block_pair *pairs, size_t count, CUdeviceptr scratch, CUstream stream);

/* For swapping: these take the memory from under the blocks on the device, and put new memory there. If the second
 * fails, it has changed nothing. */
CUresult blocks_vacate(struct blocks *blocks);
CUresult blocks_refill(struct blocks *blocks);
