/* Plain, pitched, managed, pinned and registered memory. */
#include "base/pages.h"
#include "cpu/core/device.h"
#include "cpu/core/pool.h"
#include "cpu/core/region.h"
#include "cpu/memory/graph_memory.h"
#include "cpu/memory/stream_ordered.h"
#include "cpu/stream/capture.h"
#include "cpu/stream/stream.h"

static CUresult allocate(CUcontext context, enum region_kind kind, size_t size, CUdeviceptr *address)
{
    REQUIRE(address && size);
    TRY(capture_check_unsafe());
    struct region *region;
    TRY(region_allocate(context, kind, size, &region));
    *address = region->base;
    return CUDA_SUCCESS;
}

/* Freeing waits for the context's work, as it does on a GPU. */
static CUresult destroy_when_idle(const struct region *region)
{
    TRY(capture_check_unsafe());
    CUdeviceptr base = region->base;
    uint64_t id = region->id;
    TRY(streams_drain(region->context));
    struct region *still = region_find(base); /* the wait released the lock, so look it up again */
    REQUIRE(still && still->id == id);
    region_destroy(still);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    CONTEXT_ENTER();
    pools_trim(false);
    if (free_bytes)
        *free_bytes = device_memory_bytes() - budget_used();
    if (total_bytes)
        *total_bytes = device_memory_bytes();
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    CONTEXT_ENTER();
    return allocate(context, REGION_DEVICE, size, address);
}

CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element_size)
{
    CONTEXT_ENTER();
    REQUIRE(pitch && (element_size == 4 || element_size == 8 || element_size == 16));
    size_t row = round_up(width, DEVICE_PITCH_ALIGNMENT), size;
    if (row < width || __builtin_mul_overflow(row, height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(allocate(context, REGION_DEVICE, size, address));
    *pitch = row;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    CONTEXT_ENTER();
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    return allocate(context, REGION_MANAGED, size, address);
}

CUresult cuMemFree(CUdeviceptr address)
{
    DRIVER_ENTER();
    if (!address)
        return context_check_if_any();
    CUcontext context;
    TRY(context_get(NULL, &context));
    struct region *region = region_find(address);
    REQUIRE(region && region->base == address);
    if (region_is_pooled(region) || region->kind == REGION_GRAPH)
        return stream_ordered_free(context, region);
    REQUIRE(region->kind == REGION_DEVICE || region->kind == REGION_MANAGED);
    return destroy_when_idle(region);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    CONTEXT_ENTER();
    const struct region *region = region_find(address);
    if (!region || (region->kind == REGION_GRAPH && !graph_memory_is_allocated(region->owner)))
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region->base;
    if (size)
        *size = region->size;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    CONTEXT_ENTER();
    REQUIRE(pointer &&
            !(flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED)));
    CUdeviceptr address = 0;
    if (size) {
        TRY(allocate(context, REGION_PINNED, size, &address));
        region_find(address)->flags = (flags & CU_MEMHOSTALLOC_WRITECOMBINED) | CU_MEMHOSTALLOC_DEVICEMAP;
    }
    *pointer = pointer_of(address);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pointer, size_t size)
{
    return cuMemHostAlloc(pointer, size, 0);
}

CUresult cuMemFreeHost(void *pointer)
{
    DRIVER_ENTER();
    if (!pointer) {
        TRY(context_check_if_any());
        return capture_check_unsafe();
    }
    TRY(context_get(NULL, &(CUcontext){NULL}));
    const struct region *region = region_find(address_of(pointer));
    REQUIRE(region && region->kind == REGION_PINNED && region->base == address_of(pointer));
    return destroy_when_idle(region);
}

CUresult cuMemHostRegister(void *pointer, size_t size, unsigned flags)
{
    CONTEXT_ENTER();
    CUdeviceptr base = address_of(pointer);
    REQUIRE(pointer && size && base + size > base);
    REQUIRE(!(flags & ~(CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY)));
    TRY(capture_check_unsafe());
    const struct region *known = region_find_any(base);
    REQUIRE(!known || known->kind == REGION_REGISTERED);
    REQUIRE(pages_can_be_pinned(base, size, flags & CU_MEMHOSTREGISTER_READ_ONLY));
    struct region *region;
    CUresult result = region_add(context, REGION_REGISTERED, base, size, &region);
    TRY(result == CUDA_ERROR_ALREADY_MAPPED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : result);
    region->flags = (flags & CU_MEMHOSTREGISTER_PORTABLE) | CU_MEMHOSTREGISTER_DEVICEMAP;
    if (flags & CU_MEMHOSTREGISTER_READ_ONLY)
        region->access = CU_MEM_ACCESS_FLAGS_PROT_READ;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *pointer)
{
    CONTEXT_ENTER();
    REQUIRE(pointer);
    const struct region *region = region_find(address_of(pointer));
    if (!region)
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    REQUIRE(region->kind == REGION_REGISTERED && region->base == address_of(pointer));
    return destroy_when_idle(region);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned flags)
{
    CONTEXT_ENTER();
    const struct region *region = region_find(address_of(pointer));
    REQUIRE(address && flags == 0 && region && (region_is_host(region) || region->kind == REGION_MAPPED));
    *address = region->kind == REGION_MAPPED ? region->base : address_of(pointer);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetFlags(unsigned *flags, void *pointer)
{
    CONTEXT_ENTER();
    const struct region *region = region_find(address_of(pointer));
    REQUIRE(flags && region && (region_is_host(region) || region->managed || region->kind == REGION_MAPPED));
    unsigned portable = region->kind == REGION_MAPPED ? CU_MEMHOSTALLOC_PORTABLE : 0;
    *flags = region_is_host(region) && !portable ? region->flags : CU_MEMHOSTALLOC_DEVICEMAP | portable;
    return CUDA_SUCCESS;
}
