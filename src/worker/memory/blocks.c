#include "worker/memory/blocks.h"

#include "base/log.h"
#include "worker/core/driver.h"
#include "worker/core/outbox.h"
#include "worker/core/reading.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

static CUmemAllocationProp device_side;
static CUmemAllocationProp host_side = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    .location = {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA},
};

/* The host's side is the NUMA node nearest to the device. Without NUMA the driver names -1, and wants 0. */
void blocks_init(const CUmemAllocationProp *on_device)
{
    int node = 0;
    driver_probing = true;
    driver.cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 0);
    driver_probing = false;
    host_side.location.id = MAX(node, 0);
    device_side = *on_device;
}

struct blocks *blocks_create(struct span span, size_t unit)
{
    size_t count = round_up(span.size, unit) / unit;
    struct blocks *blocks = calloc(1, sizeof *blocks + count * sizeof *blocks->each);
    if (blocks)
        *blocks = (struct blocks){span, unit, count};
    return blocks;
}

void blocks_destroy(struct blocks *blocks)
{
    for (size_t i = 0; i < blocks->count; i++)
        if (blocks->each[i].handle)
            driver.cuMemRelease(blocks->each[i].handle);
    free(blocks);
}

struct span blocks_span(const struct blocks *blocks, size_t index)
{
    size_t offset = index * blocks->unit;
    return (struct span){blocks->span.start + offset, MIN(blocks->unit, blocks->span.size - offset)};
}

static CUresult create(size_t size, bool is_spilled, CUmemGenericAllocationHandle *handle)
{
    static bool has_warned;
    driver_probing = true;
    CUresult result = driver.cuMemCreate(handle, size, is_spilled ? &host_side : &device_side, 0);
    driver_probing = false;
    if (result)
        *handle = 0;
    if (result && is_spilled && !has_warned) {
        has_warned = true;
        log_warn("a lease cannot spill: the driver gives error %d for memory on NUMA node %d. Free some there, or give "
                 "the run more --memory.",
                 result, host_side.location.id);
    }
    return result;
}

CUresult blocks_back(struct blocks *blocks, size_t index)
{
    struct block *block = &blocks->each[index];
    return create(blocks_span(blocks, index).size, block->is_spilled, &block->handle);
}

CUresult blocks_import(struct blocks *blocks, size_t index, int fd)
{
    struct block *block = &blocks->each[index];
    CUmemGenericAllocationHandle handle;
    CUresult result =
        driver.cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)fd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    if (result)
        return result;
    CUmemAllocationProp properties;
    block->handle = handle;
    block->is_spilled = !driver.cuMemGetAllocationPropertiesFromHandle(&properties, handle) &&
                        properties.location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
    return CUDA_SUCCESS;
}

/* ---- Mapping */

static CUresult map_for(struct span span, const struct block *block, CUmemLocation user)
{
    const CUmemAccessDesc access = {user, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUresult result = driver.cuMemMap(span.start, span.size, 0, block->handle, 0);
    if (!result && (result = driver.cuMemSetAccess(span.start, span.size, &access, 1)))
        driver.cuMemUnmap(span.start, span.size);
    return result;
}

/* Host memory must not be open to the host as well. NVIDIA's driver would then refuse a memset that spans two blocks,
 * and crash in such a copy. */
static CUresult map(struct span span, const struct block *block, CUdevice device)
{
    return map_for(span, block, (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device});
}

static CUresult unmap(struct span span)
{
    reading_revoke(span);
    return driver.cuMemUnmap(span.start, span.size);
}

static CUresult unmap_first(const struct blocks *blocks, size_t count)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && !result; i++)
        result = unmap(blocks_span(blocks, i));
    return result;
}

CUresult blocks_map(const struct blocks *blocks, CUdevice device)
{
    for (size_t i = 0; i < blocks->count; i++) {
        CUresult result = map(blocks_span(blocks, i), &blocks->each[i], device);
        if (result) {
            unmap_first(blocks, i);
            return result;
        }
    }
    return CUDA_SUCCESS;
}

CUresult blocks_unmap(const struct blocks *blocks)
{
    return unmap_first(blocks, blocks->count);
}

CUresult blocks_clear_spilled(const struct blocks *blocks)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < blocks->count && !result; i++) {
        struct span span = blocks_span(blocks, i);
        if (!blocks->each[i].is_spilled || (result = map_for(span, &blocks->each[i], host_side.location)))
            continue;
        memset((void *)span.start, 0, span.size);
        result = unmap(span);
    }
    return result;
}

/* ---- Moving */

static CUresult copy_into(const struct block *target, struct span source, CUdeviceptr scratch, CUstream stream)
{
    const struct span place = {scratch, source.size};
    CUresult result = map(place, target, 0);
    if (result)
        return result;
    result = driver.cuMemcpyAsync(scratch, source.start, source.size, stream);
    CUresult waited = driver.cuStreamSynchronize(stream), unmapped = unmap(place);
    return result ? result : waited ? waited : unmapped;
}

/* The copy covers the whole of the new memory, so nothing that was there before can be read. */
bool blocks_move(struct blocks *blocks, size_t index, CUdeviceptr scratch, CUstream stream)
{
    struct span span = blocks_span(blocks, index);
    struct block *block = &blocks->each[index], moved = *block;
    moved.is_spilled = !block->is_spilled;
    if (create(span.size, moved.is_spilled, &moved.handle))
        return false;
    if (copy_into(&moved, span, scratch, stream) || unmap(span)) {
        driver.cuMemRelease(moved.handle);
        return false;
    }
    CUresult result = map(span, &moved, 0);
    if (result)
        outbox_exit_on_failure(map(span, block, 0), "map its spilled memory");
    driver.cuMemRelease(result ? moved.handle : block->handle);
    if (!result)
        *block = moved;
    return !result;
}

static struct span span_at(struct block_place place)
{
    return blocks_span(place.blocks, place.index);
}

/* Puts other memory under a block, and returns what it had. */
static CUmemGenericAllocationHandle remap(struct block_place place, CUmemGenericAllocationHandle handle)
{
    struct block *block = &place.blocks->each[place.index];
    CUmemGenericAllocationHandle before = block->handle;
    block->handle = handle;
    block->is_spilled = !block->is_spilled;
    outbox_exit_on_failure(map(span_at(place), block, 0), "map its spilled memory");
    return before;
}

/* The bytes move along a chain. The first resident block's go into new host memory, and its partner's take their place.
 * That frees the partner's host memory for the second resident block's, and so on. Only then do the addresses follow.
 * Each copy covers a whole block, and only the first goes into memory that was not this process's before. */
bool blocks_exchange(const struct block_pair *pairs, size_t count, CUdeviceptr scratch, CUstream stream)
{
    size_t size = span_at(pairs[0].resident).size;
    struct block spare = {.is_spilled = true};
    if (create(size, true, &spare.handle))
        return false;
    if (copy_into(&spare, span_at(pairs[0].resident), scratch, stream)) {
        driver.cuMemRelease(spare.handle);
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        struct span spilled = span_at(pairs[i].spilled), resident = span_at(pairs[i].resident);
        /* A move to another server must not read them while they hold each other's bytes. */
        reading_revoke(spilled);
        reading_revoke(resident);
        if (i)
            outbox_exit_on_failure(
                driver.cuMemcpyAsync(span_at(pairs[i - 1].spilled).start, resident.start, size, stream),
                "copy its spilled memory");
        outbox_exit_on_failure(driver.cuMemcpyAsync(resident.start, spilled.start, size, stream),
                               "copy its spilled memory");
    }
    outbox_exit_on_failure(driver.cuStreamSynchronize(stream), "copy its spilled memory");
    for (size_t i = 0; i < count; i++) {
        outbox_exit_on_failure(driver.cuMemUnmap(span_at(pairs[i].spilled).start, size), "unmap its spilled memory");
        outbox_exit_on_failure(driver.cuMemUnmap(span_at(pairs[i].resident).start, size), "unmap its spilled memory");
        spare.handle = remap(pairs[i].spilled, remap(pairs[i].resident, spare.handle));
    }
    driver.cuMemRelease(spare.handle);
    return true;
}

/* ---- Swapping */

CUresult blocks_vacate(struct blocks *blocks)
{
    for (size_t i = 0; i < blocks->count; i++) {
        struct block *block = &blocks->each[i];
        if (block->is_spilled || !block->handle)
            continue;
        CUresult result = unmap(blocks_span(blocks, i));
        if (result)
            return result;
        driver.cuMemRelease(block->handle);
        block->handle = 0;
    }
    return CUDA_SUCCESS;
}

CUresult blocks_refill(struct blocks *blocks)
{
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < blocks->count && !result; i++) {
        struct block *block = &blocks->each[i];
        if (block->is_spilled || (result = blocks_back(blocks, i)) || !(result = map(blocks_span(blocks, i), block, 0)))
            continue;
        driver.cuMemRelease(block->handle);
        block->handle = 0;
    }
    if (result)
        blocks_vacate(blocks);
    return result;
}
