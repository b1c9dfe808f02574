#include "cpu/core/region.h"

#include "base/mapping_hint.h"
#include "cpu/core/device.h"
#include "cpu/core/pointers.h"
#include "cpu/core/pool.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GUARD_BYTES = 64 * 1024,
    /* Linux allows a process 65,530 mappings by default, and a region with guards takes at least two. Past this many
     * regions, new ones get no guards, so that Linux can merge neighbours into one mapping. */
    MAX_GUARDED = 16384,
    HUGE_PAGE_BYTES = 2 << 20,
};

static struct pointers regions;
static atomic_size_t used_bytes;

size_t region_page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

CUresult budget_take(size_t bytes)
{
    if (bytes > device_memory_bytes() - used_bytes)
        pools_trim(true);
    if (bytes > device_memory_bytes() - used_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    used_bytes += bytes;
    return CUDA_SUCCESS;
}

void budget_return(size_t bytes)
{
    used_bytes -= bytes;
}

size_t budget_used(void)
{
    return used_bytes;
}

/* The bytes that work may use. For a pool's block that is the whole mapping: the block gets a new `size` when it is
 * reused, while work that was checked against the old size may still be pending. */
static size_t extent_of(const struct region *region)
{
    return region_is_pooled(region) && region->mapped_bytes ? region->mapped_bytes : region->size;
}

/* The index of the first region that ends after `address`. */
static size_t search(CUdeviceptr address)
{
    size_t low = 0, high = regions.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct region *region = regions.items[middle];
        if (region->base + extent_of(region) > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static struct region *first_in(CUdeviceptr base, size_t size)
{
    size_t index = search(base);
    struct region *region = index < regions.count ? regions.items[index] : NULL;
    return region && (region->base <= base || region->base - base < size) ? region : NULL;
}

bool region_overlaps(CUdeviceptr base, size_t size)
{
    return first_in(base, size);
}

struct region *region_find_any(CUdeviceptr address)
{
    return first_in(address, 1);
}

struct region *region_find(CUdeviceptr address)
{
    struct region *region = region_find_any(address);
    return region && !region->freed && address - region->base < region->size ? region : NULL;
}

struct region *region_find_imported(CUcontext context, uint64_t inode)
{
    for (size_t i = 0; i < regions.count; i++) {
        struct region *region = regions.items[i];
        if (region->kind == REGION_IMPORTED && region->context == context && region->inode == inode)
            return region;
    }
    return NULL;
}

bool regions_include_managed_or_shared(void)
{
    for (size_t i = 0; i < regions.count; i++) {
        const struct region *region = regions.items[i];
        if (region->managed || region->kind == REGION_IMPORTED || region->file >= 0)
            return true;
    }
    return false;
}

CUresult region_add(CUcontext context, enum region_kind kind, CUdeviceptr base, size_t size, struct region **out)
{
    if (region_overlaps(base, size))
        return CUDA_ERROR_ALREADY_MAPPED;
    struct region *region = malloc(sizeof *region);
    if (!region || pointers_insert(&regions, search(base), region) != CUDA_SUCCESS) {
        free(region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *region = (struct region){.base = base,
                              .size = size,
                              .kind = kind,
                              .id = driver_new_id(),
                              .context = context,
                              .file = -1,
                              .access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
                              .managed = kind == REGION_MANAGED};
    *out = region;
    return CUDA_SUCCESS;
}

/* Pinned and imported memory are not this device's. A graph's allocation is counted by memory/graph_memory.c, from its
 * first launch on. */
static size_t budgeted_bytes(enum region_kind kind, size_t mapped_bytes)
{
    return kind == REGION_PINNED || kind == REGION_POOLED_ON_HOST || kind == REGION_GRAPH || kind == REGION_IMPORTED
               ? 0
               : mapped_bytes;
}

/* As on a GPU, a large allocation starts at a multiple of 2 MiB. */
static char *map_guarded(size_t bytes, size_t guard)
{
    enum { LARGE_PAGE = 2 << 20 };
    size_t slack = bytes >= LARGE_PAGE ? LARGE_PAGE : 0, total = bytes + 2 * guard;
    char *room = mapping_hint_map(total + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
    if (room == MAP_FAILED)
        return NULL;
    size_t before = slack ? -(uintptr_t)(room + guard) % LARGE_PAGE : 0;
    char *start = room + before;
    if (before)
        munmap(room, before);
    if (slack)
        munmap(start + total, slack - before);
    if (mprotect(start + guard, bytes, PROT_READ | PROT_WRITE) != 0) {
        munmap(start, bytes + 2 * guard);
        return NULL;
    }
    return start + guard;
}

CUresult region_allocate(CUcontext context, enum region_kind kind, size_t size, struct region **region)
{
    if (size > device_memory_bytes())
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t bytes = round_up(size, region_page_size());
    size_t guard = regions.count < MAX_GUARDED ? GUARD_BYTES : 0;
    TRY(budget_take(budgeted_bytes(kind, bytes)));
    char *memory = map_guarded(bytes, guard);
    if (!memory || region_add(context, kind, address_of(memory), size, region) != CUDA_SUCCESS) {
        if (memory)
            munmap(memory - guard, bytes + 2 * guard);
        budget_return(budgeted_bytes(kind, bytes));
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    /* No huge pages for managed memory, because writes to it are tracked page by page. */
    if (bytes >= HUGE_PAGE_BYTES && kind != REGION_MANAGED)
        madvise(memory, bytes, MADV_HUGEPAGE);
    (*region)->mapped_bytes = bytes;
    (*region)->guard_bytes = guard;
    return CUDA_SUCCESS;
}

void region_destroy(struct region *region)
{
    pointers_remove_at(&regions, search(region->base));
    if (region->mapped_bytes)
        munmap(pointer_of(region->base - region->guard_bytes), region->mapped_bytes + 2 * region->guard_bytes);
    budget_return(budgeted_bytes(region->kind, region->mapped_bytes));
    if (region->file >= 0)
        close(region->file);
    free(region->advice);
    free(region);
}

void regions_destroy(CUcontext context)
{
    for (size_t i = regions.count; i-- > 0;) {
        struct region *region = regions.items[i];
        if (region->context == context)
            region_destroy(region);
    }
}

static bool covered(CUdeviceptr address, size_t size, bool writes)
{
    CUmemAccess_flags needed = writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
    const struct region *region = region_find_any(address);
    while (region && ((region->access | region->cpu_access) & needed) == needed) {
        size_t room = region->base + extent_of(region) - address;
        if (size <= room)
            return true;
        /* A range may run on into the next region only if both come from cuMemMap. */
        address += room;
        size -= room;
        const struct region *next = region_find_any(address);
        region = next && next->kind == REGION_MAPPED && region->kind == REGION_MAPPED ? next : NULL;
    }
    return false;
}

CUresult region_check_range(CUdeviceptr address, size_t size, bool writes)
{
    const struct region *region = region_find(address);
    REQUIRE(region && covered(address, size, writes));
    REQUIRE(region->kind == REGION_MAPPED || size <= region->base + region->size - address);
    return CUDA_SUCCESS;
}

CUresult region_check_pageable(CUdeviceptr address, size_t size)
{
    size_t lead = address % region_page_size();
    REQUIRE(msync(pointer_of(address - lead), size + lead, MS_ASYNC) == 0); /* with MS_ASYNC it only checks the range */
    return CUDA_SUCCESS;
}

CUresult region_check_mapped(CUdeviceptr address, size_t size, bool writes)
{
    return covered(address, size, writes) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
}
