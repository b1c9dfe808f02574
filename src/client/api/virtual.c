/* Virtual memory. */
#include "client/api/memory.h"
#include "client/state/range.h"
#include "client/work/allocation.h"
#include "generated/client.h"

CUresult client_cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                         unsigned long long flags)
{
    return allocation_note(RANGE_MAPPED, &ptr, size, remote_cuMemMap(ptr, size, offset, handle, flags));
}

CUresult client_cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    CUresult result = remote_cuMemUnmap(ptr, size);
    for (struct range range; !result && range_find(ptr, size, &range);)
        if (!range_take(range.span.start, 1 << RANGE_MAPPED, &range))
            break;
    return result;
}

CUresult client_cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr)
{
    struct range range;
    if (!flags || !location || !range_find(ptr, 1, &range) || range.kind == RANGE_MAPPED)
        return remote_cuMemGetAccess(flags, location, range_hide(ptr));
    *flags = CU_MEM_ACCESS_FLAGS_PROT_NONE; /* as NVIDIA's driver says */
    return CUDA_SUCCESS;
}

static void open_range(struct range *range)
{
    range->closed = false;
}

static void close_range(struct range *range)
{
    range->closed = range->kind == RANGE_MAPPED;
}

CUresult client_cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    bool open = true;
    for (size_t i = 0; desc && i < count; i++) {
        if (memory_is_on_host(&desc[i].location))
            return CUDA_ERROR_NOT_SUPPORTED;
        open &= desc[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    CUresult result = remote_cuMemSetAccess(range_hide(ptr), size, desc, count);
    if (!result)
        range_update((struct span){ptr, size}, open ? open_range : close_range);
    return result;
}
