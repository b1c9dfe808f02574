#include "client/api/memory.h"

#include "client/heap/heap.h"
#include "client/host/pool.h"
#include "client/memory/coherence.h"
#include "client/memory/early.h"
#include "client/multi/detour.h"
#include "client/multi/order.h"
#include "client/rpc/owed_wait.h"
#include "client/rpc/route.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "client/state/event.h"
#include "client/state/progress.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "client/state/thread.h"
#include "client/work/allocation.h"
#include "client/work/stream.h"
#include "client/work/wait.h"
#include "generated/client.h"
#include "wire/address.h"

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

/* Returns false if the call is left to the driver, which also has the last word on every error. What a green context
 * allocates belongs to a primary context, which the client does not follow. */
static bool allocate_in_heap(CUdeviceptr *address, size_t size)
{
    if (!address || !size || size >= ADDRESS_UNIT || call_check() || context_check() || context_any_green ||
        capture_is_strict() || !heap_serves(route_current()))
        return false;
    struct range range = allocation_range(RANGE_PLAIN, (struct span){0, size});
    if (heap_allocate(&range, NULL))
        return false;
    *address = range.span.start;
    return true;
}

CUresult client_cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    if (allocate_in_heap(dptr, bytesize))
        return CUDA_SUCCESS;
    return allocation_note(RANGE_PLAIN, dptr, bytesize, remote_cuMemAlloc_v2(dptr, bytesize));
}

/* The driver pads rows to the alignment of textures. Returns 0 for arguments that are its to judge. */
static size_t pitch_for(size_t width, size_t height, unsigned element)
{
    const struct context *context = context_current();
    int alignment = context ? devices[context->device].values[CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT] : 0;
    bool ordinary = (element == 4 || element == 8 || element == 16) && width <= INT32_MAX / 2 && height <= INT32_MAX;
    return ordinary && alignment > 0 ? round_up(width, alignment) : 0;
}

CUresult client_cuMemAllocPitch_v2(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                                   unsigned int ElementSizeBytes)
{
    size_t pitch = pitch_for(WidthInBytes, Height, ElementSizeBytes);
    if (pPitch && allocate_in_heap(dptr, pitch * Height)) {
        *pPitch = pitch;
        return CUDA_SUCCESS;
    }
    CUresult result = remote_cuMemAllocPitch_v2(dptr, pPitch, WidthInBytes, Height, ElementSizeBytes);
    return allocation_note(RANGE_PLAIN, dptr, result || !pPitch ? 0 : *pPitch * Height, result);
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

/* Returns true if the free's wait is now owed, and gives its fence. rpc/owed_wait.h has the argument. */
static bool owe_wait(const struct range *range, struct fence *fence)
{
    struct context *context = context_current();
    struct stream *stream =
        range->context == context->handle && !early_memory_is_shared() ? owed_wait_choose(context) : NULL;
    if (!stream || !heap_can_keep(range))
        return false;
    CUevent event = context->free_event;
    if (!event_find(event) && client_cuEventCreate(&event, CU_EVENT_DISABLE_TIMING))
        return false;
    context->free_event = event;
    if (remote_ydRecordEvent(event, stream->handle, 0, 0))
        return false;
    *fence = (struct fence){context->handle, stream->handle, this_thread.last_work, .owed = true};
    owed_wait_begin(stream, event);
    stats_shortcut(SHORTCUT_FREES);
    return true;
}

/* CUDA does not wait before it frees a pool's memory this way: the program promises that its work with it is done. A
 * fence behind the last work costs nothing, and covers most programs that break the promise. */
static bool fence_last_work(struct fence *fence)
{
    struct progress_goal goal = progress_of_context(context_current());
    struct stream *stream = goal.reached ? NULL : stream_find(goal.stream);
    if (!stream || capture_concerns(stream))
        return false;
    *fence = fence_now(stream);
    return true;
}

static CUresult free_in_heap(struct range range)
{
    struct fence fence;
    CUresult result = allocation_check_capture();
    bool fenced = !result && (range.pool ? fence_last_work(&fence) : owe_wait(&range, &fence));
    if (!result && !fenced && !range.pool)
        result = allocation_await_users(&range);
    if (!fenced)
        owed_wait_pay(); /* of another context */
    if (!result && !range_take(range.span.start, 1 << range.kind, &range))
        result = CUDA_ERROR_INVALID_VALUE;
    if (!result)
        heap_free(&range, fenced ? &fence : NULL);
    return result;
}

CUresult client_cuMemFree_v2(CUdeviceptr dptr)
{
    struct range range;
    if (!dptr && (context_check() || !capture_count) && !this_thread.in_callback)
        return context_check_if_any();
    bool known = range_find(dptr, 1, &range);
    if (known && range.kind == RANGE_MANAGED && range.span.start == dptr && !range.image)
        return free_managed(dptr);
    if (known && range.block && !call_check() && !context_check())
        return host_pool_free(dptr, NULL);
    if (known && range.chunk && range.span.start == dptr && !range.opened && !call_check() && !context_check())
        return free_in_heap(range);
    if (range_is_in_arena(dptr))
        return remote_cuMemFree_v2(dptr); /* which gives the error */
    return allocation_give_back(dptr, 1 << RANGE_PLAIN | 1 << RANGE_POOLED, remote_cuMemFree_v2);
}

CUresult client_cuMemGetAddressRange_v2(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    struct range range;
    bool known = range_find(dptr, 1, &range);
    if (!known && range_is_in_arena(dptr))
        return remote_cuMemGetAddressRange_v2(pbase, psize, range_hide(dptr));
    if (context_check() || !known || (range.kind != RANGE_PLAIN && !range.chunk && !range_is_host(&range)))
        return remote_cuMemGetAddressRange_v2(pbase, psize, dptr);
    if (pbase)
        *pbase = range.span.start;
    if (psize)
        *psize = range.span.size;
    return CUDA_SUCCESS;
}

CUresult client_cuMemGetInfo_v2(size_t *free, size_t *total)
{
    if (!call_check())
        heap_catch_up();
    return remote_cuMemGetInfo_v2(free, total);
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
