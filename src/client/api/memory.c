#include "client/api/memory.h"

#include "base/log.h"
#include "client/memory/coherence.h"
#include "client/memory/early.h"
#include "client/multi/detour.h"
#include "client/multi/order.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/state/thread.h"
#include "client/work/allocation.h"
#include "client/work/stream.h"
#include "client/work/wait.h"
#include "generated/client.h"

CUresult memory_note_variable(struct span span, const void *image, bool managed)
{
    struct range range = allocation_range(RANGE_FOREIGN, span), known;
    range.image = image;
    if (!span.size || (range_find(span.start, 1, &known) && known.image && known.span.size == span.size))
        return CUDA_SUCCESS;
    uint64_t value[2] = {0};
    CUresult refusal, result = CUDA_SUCCESS;
    if (!managed) {
        CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_MANAGED;
        result = remote_ydPointerAttributes(span.start, 1, &attribute, true, value, &refusal);
        managed = !result && !refusal && value[0];
    }
    /* All contexts share a library's managed variables, but each server's driver would make its own. */
    if (managed && handle_kind((uint64_t)image) == KIND_LIBRARY && session_has_several())
        return order_refuse("a __managed__ variable cannot be shared with a device");
    if (managed && handle_kind((uint64_t)image) == KIND_LIBRARY)
        range.context = NULL;
    if (managed)
        return coherence_manage(range);
    if (!result)
        range_add(&range);
    return result;
}

/* ---- Allocation */

CUresult client_cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    return allocation_note(RANGE_PLAIN, dptr, bytesize, remote_cuMemAlloc_v2(dptr, bytesize));
}

CUresult client_cuMemAllocPitch_v2(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                                   unsigned int ElementSizeBytes)
{
    CUresult result = remote_cuMemAllocPitch_v2(dptr, pPitch, WidthInBytes, Height, ElementSizeBytes);
    return allocation_note(RANGE_PLAIN, dptr, result ? 0 : *pPitch * Height, result);
}

CUresult client_cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    CUresult result = remote_cuMemAllocManaged(dptr, bytesize, flags);
    if (!result && bytesize &&
        (result = coherence_manage(allocation_range(RANGE_MANAGED, (struct span){*dptr, bytesize}))))
        (void)remote_cuMemFree_v2_with(OPTIONS(.internal = true), *dptr);
    return result;
}

static CUresult free_managed(CUdeviceptr address)
{
    struct range range;
    CUresult result = allocation_check_capture();
    if (!result)
        result = wait_for_all_contexts();
    if (!result && range_take(address, 1 << RANGE_MANAGED, &range))
        coherence_end(&range);
    return result ? result : remote_cuMemFree_v2(address);
}

/* The range leaves the table first, because the address may be another thread's as soon as the driver has it back. */
static CUresult give_back(CUdeviceptr address, unsigned kinds, CUresult (*call)(CUdeviceptr address))
{
    struct range range;
    bool taken = range_take(address, kinds, &range);
    CUresult result = call(address);
    if (result && taken)
        range_add(&range);
    return result;
}

CUresult client_cuMemFree_v2(CUdeviceptr dptr)
{
    struct range range;
    if (!dptr && (context_check() || !capture_count) && !this_thread.in_callback)
        return context_check_if_any();
    if (range_find(dptr, 1, &range) && range.kind == RANGE_MANAGED && range.span.start == dptr && !range.image)
        return free_managed(dptr);
    return give_back(dptr, 1 << RANGE_PLAIN | 1 << RANGE_POOLED, remote_cuMemFree_v2);
}

CUresult client_cuMemGetAddressRange_v2(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    struct range range;
    if (context_check() || !range_find(dptr, 1, &range) || (range.kind != RANGE_PLAIN && !range_is_host(&range)))
        return remote_cuMemGetAddressRange_v2(pbase, psize, dptr);
    if (pbase)
        *pbase = range.span.start;
    if (psize)
        *psize = range.span.size;
    return CUDA_SUCCESS;
}

CUresult client_cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    CUresult result = early_before_sharing();
    return result ? result : remote_cuIpcGetMemHandle(pHandle, dptr);
}

CUresult client_cuIpcOpenMemHandle_v2(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    struct span span;
    CUresult result = early_before_sharing();
    if (!result)
        result = remote_cuIpcOpenMemHandle_v2(pdptr, handle, Flags);
    if (result ||
        remote_cuMemGetAddressRange_v2_with(OPTIONS(.internal = true), (CUdeviceptr *)&span.start, &span.size, *pdptr))
        return result;
    return allocation_note(RANGE_FOREIGN, (CUdeviceptr *)&span.start, span.size, result);
}

CUresult client_cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    return give_back(dptr, 1 << RANGE_FOREIGN, remote_cuIpcCloseMemHandle);
}

CUresult client_cuMemRangeGetAttributes(void **data, size_t *dataSizes, CUmem_range_attribute *attributes,
                                        size_t numAttributes, CUdeviceptr devPtr, size_t count)
{
    CUresult result = data && dataSizes && attributes && numAttributes ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; !result && i < numAttributes; i++)
        result = remote_cuMemRangeGetAttribute(data[i], dataSizes[i], attributes[i], devPtr, count);
    return result;
}

/* ---- Filling */

/* What a device number means in the calls that have since been given locations. */
static CUmemLocation memory_location(CUdevice device)
{
    return device == CU_DEVICE_CPU ? (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST}
                                   : (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

CUresult client_cuMemAllocHost_v2(void **pp, size_t bytesize)
{
    return client_cuMemHostAlloc(pp, bytesize, 0);
}

CUresult client_cuMemPrefetchAsync(CUdeviceptr devPtr, size_t count, CUdevice dstDevice, CUstream hStream)
{
    return client_cuMemPrefetchAsync_v2(devPtr, count, memory_location(dstDevice), 0, hStream);
}

CUresult client_cuMemAdvise(CUdeviceptr devPtr, size_t count, CUmem_advise advice, CUdevice device)
{
    return client_cuMemAdvise_v2(devPtr, count, advice, memory_location(device));
}

bool memory_is_on_host(const CUmemLocation *location)
{
    bool host = location && location->type >= CU_MEM_LOCATION_TYPE_HOST &&
                location->type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
    if (host)
        log_info("pools and virtual memory on the host are not supported; the device's attributes say so");
    return host;
}
