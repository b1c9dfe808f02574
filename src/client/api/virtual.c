/* Virtual memory. */
#include "client/host/file.h"
#include "client/host/mapping.h"
#include "client/state/range.h"
#include "client/work/allocation.h"
#include "generated/client.h"

#include <stdlib.h>

CUresult client_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                            unsigned long long flags)
{
    CUresult result = remote_cuMemCreate(handle, size, prop, flags);
    return result ? result : host_note_created(*handle, size, prop);
}

CUresult client_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    CUresult result = remote_cuMemRetainAllocationHandle(handle, addr);
    return result ? result : host_note_retained(*handle, (uint64_t)addr);
}

CUresult client_cuMemRelease(CUmemGenericAllocationHandle handle)
{
    CUresult result = remote_cuMemRelease(handle);
    if (!result)
        host_note_released(handle);
    return result;
}

CUresult client_cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                         unsigned long long flags)
{
    CUresult result = remote_cuMemMap(ptr, size, offset, handle, flags);
    if (!result && (result = host_note_mapped(allocation_range(RANGE_MAPPED, (struct span){ptr, size}), handle)))
        (void)remote_cuMemUnmap_with(OPTIONS(.internal = true), ptr, size);
    return result;
}

CUresult client_cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    CUresult result = host_close((struct span){ptr, size});
    if (!result)
        result = remote_cuMemUnmap(ptr, size);
    for (struct range range;
         !result && range_find(ptr, size, &range) && range_take(range.span.start, 1 << RANGE_MAPPED, &range);)
        host_note_unmapped(&range);
    return result;
}

CUresult client_cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr)
{
    struct range range;
    bool known = flags && location && range_find(ptr, 1, &range);
    if (known && range.kind != RANGE_MAPPED) {
        *flags = CU_MEM_ACCESS_FLAGS_PROT_NONE; /* as NVIDIA's driver says */
        return CUDA_SUCCESS;
    }
    CUresult result = remote_cuMemGetAccess(flags, location, range_hide(ptr));
    if (!result && known && range.allocation && host_is_location(location))
        *flags = range.cpu_access;
    return result;
}

static void open_range(struct range *range)
{
    range->closed = false;
}

static void close_range(struct range *range)
{
    range->closed = range->kind == RANGE_MAPPED;
}

static _Thread_local CUmemAccess_flags new_cpu_access;

static void set_cpu_access(struct range *range)
{
    range->cpu_access = new_cpu_access;
}

/* The worker mirrors with the CPU's access, so that is always full there. */
static CUresult set_access_with_cpu(struct span span, const CUmemAccessDesc *desc, size_t count)
{
    CUresult result = host_check_opening(span);
    CUmemAccessDesc *full = result ? NULL : calloc(count, sizeof *full);
    if (!full)
        return result ? result : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++) {
        full[i] = desc[i];
        if (!host_is_location(&desc[i].location))
            continue;
        new_cpu_access = desc[i].flags;
        if (desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_NONE || desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READ)
            full[i].flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    result = remote_cuMemSetAccess(range_hide(span.start), span.size, full, count);
    free(full);
    if (!result && !(result = host_open(span)))
        range_update(span, set_cpu_access);
    return result;
}

CUresult client_cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    const struct span span = {ptr, size};
    bool open = true;
    size_t for_cpu = 0;
    for (size_t i = 0; desc && i < count; i++) {
        if (host_is_location(&desc[i].location))
            for_cpu++;
        else
            open &= desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    CUresult result =
        for_cpu ? set_access_with_cpu(span, desc, count) : remote_cuMemSetAccess(range_hide(ptr), size, desc, count);
    if (!result && for_cpu < count)
        range_update(span, open ? open_range : close_range);
    return result;
}
