#include "client/memory.h"

#include "client/bridge.h"
#include "client/capture.h"
#include "client/coherence.h"
#include "client/device.h"
#include "client/stream.h"
#include "generated/client.h"

enum memory_fit memory_fit(struct span span, struct range *range)
{
    if (!range_find(span.start, 1, range))
        return MEMORY_UNKNOWN;
    struct range last = *range;
    while (!last.closed && span.size > span_end(&last.span) - span.start)
        if (last.kind != RANGE_MAPPED || !range_find(span_end(&last.span), 1, &last) || last.kind != RANGE_MAPPED)
            return range->kind == RANGE_MAPPED ? MEMORY_UNKNOWN : MEMORY_OVERRUN;
    return last.closed ? MEMORY_UNKNOWN : MEMORY_INSIDE;
}

struct remote *memory_owner(uint64_t address)
{
    struct remote *owner = session_owner(address);
    struct range range;
    return owner || !range_find(address, 1, &range) || range_is_host(&range) ? owner : device_remote(range.device);
}

static struct range of_current(enum range_kind kind, struct span span)
{
    const struct context *context = context_current();
    return (struct range){
        .span = span,
        .kind = kind,
        .context = kind == RANGE_MAPPED ? NULL : this_thread.current,
        .device = context ? context->device : 0,
        .closed = kind == RANGE_MAPPED,
    };
}

/* Memory that is missing from the table only costs round trips. */
CUresult memory_note(enum range_kind kind, const CUdeviceptr *address, size_t size, CUresult result)
{
    if (!result && size) {
        struct range range = of_current(kind, (struct span){*address, size});
        range_add(&range);
    }
    return result;
}

CUresult memory_note_variable(struct span span, const void *image, bool managed)
{
    struct range range = of_current(RANGE_FOREIGN, span), known;
    range.image = image;
    if (!span.size || (range_find(span.start, 1, &known) && known.image && known.span.size == span.size))
        return CUDA_SUCCESS;
    uint64_t value[2] = {0};
    CUresult refusal, result = CUDA_SUCCESS;
    if (!managed) {
        CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_MANAGED;
        result = remote_ydPointerAttributes(0, span.start, 1, &attribute, true, value, &refusal);
        managed = !result && !refusal && value[0];
    }
    /* All contexts share a library's managed variables, but each server's driver would make its own. */
    if (managed && handle_kind((uint64_t)image) == KIND_LIBRARY && session_has_several())
        return bridge_refuse("a __managed__ variable cannot be shared with a device");
    if (managed && handle_kind((uint64_t)image) == KIND_LIBRARY)
        range.context = NULL;
    if (managed)
        return coherence_manage(range);
    if (!result)
        range_add(&range);
    return result;
}

static bool is_owned(const struct range *range, const void *owner)
{
    return range->context == owner || range->image == owner;
}

void memory_drop_owned(const void *owner)
{
    for (struct range range; range_search(is_owned, owner, &range);) {
        if (range.state != RANGE_DEVICE_ONLY)
            (void)context_wait_all();
        if (range_take(range.span.start, ~0U, &range) && range.state != RANGE_DEVICE_ONLY)
            coherence_end(&range);
    }
}

/* ---- Allocation */

CUresult client_cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    return memory_note(RANGE_PLAIN, dptr, bytesize, remote_cuMemAlloc_v2(0, dptr, bytesize));
}

CUresult client_cuMemAllocPitch_v2(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                                   unsigned int ElementSizeBytes)
{
    CUresult result = remote_cuMemAllocPitch_v2(0, dptr, pPitch, WidthInBytes, Height, ElementSizeBytes);
    return memory_note(RANGE_PLAIN, dptr, result ? 0 : *pPitch * Height, result);
}

CUresult client_cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    CUresult result = remote_cuMemAllocManaged(0, dptr, bytesize, flags);
    if (!result && bytesize && (result = coherence_manage(of_current(RANGE_MANAGED, (struct span){*dptr, bytesize}))))
        (void)remote_cuMemFree_v2(HOW_LAX, *dptr);
    return result;
}

static CUresult free_managed(CUdeviceptr address)
{
    struct range range;
    CUresult result = capture_check_unsafe();
    if (!result)
        result = context_wait_all();
    if (!result && range_take(address, 1 << RANGE_MANAGED, &range))
        coherence_end(&range);
    return result ? result : remote_cuMemFree_v2(0, address);
}

/* The range goes first, because the address may be another thread's as soon as the driver has it back. */
static CUresult give_back(CUdeviceptr address, unsigned kinds, CUresult (*call)(unsigned how, CUdeviceptr address))
{
    struct range range;
    bool taken = range_take(address, kinds, &range);
    CUresult result = call(0, address);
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
        return remote_cuMemGetAddressRange_v2(0, pbase, psize, dptr);
    if (pbase)
        *pbase = range.span.start;
    if (psize)
        *psize = range.span.size;
    return CUDA_SUCCESS;
}

CUresult client_cuIpcOpenMemHandle_v2(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    struct span span;
    CUresult result = remote_cuIpcOpenMemHandle_v2(0, pdptr, handle, Flags);
    if (result || remote_cuMemGetAddressRange_v2(HOW_LAX, (CUdeviceptr *)&span.start, &span.size, *pdptr))
        return result;
    return memory_note(RANGE_FOREIGN, (CUdeviceptr *)&span.start, span.size, result);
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
        result = remote_cuMemRangeGetAttribute(0, data[i], dataSizes[i], attributes[i], devPtr, count);
    return result;
}

/* ---- Filling */

static CUresult fill(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width, size_t height,
                     CUstream stream, bool now)
{
    const struct stream *known = stream_find(stream);
    struct range range = {0};
    bool small = width <= SIZE_MAX / 8 && height <= INT32_MAX && pitch <= INT32_MAX;
    bool regular = width && height && small && (target | pitch) % element == 0 &&
                   (height == 1 || pitch >= width * element) && (!pitch || pitch >= width * element);
    bool sure =
        regular && memory_fit((struct span){target, (height - 1) * pitch + width * element}, &range) == MEMORY_INSIDE;
    /* Without a stream, filling memory that the host can see is synchronous. */
    bool waits = now && range.state != RANGE_DEVICE_ONLY;
    if (!sure && known && known->capture)
        known->capture->plain = false; /* it may add no node */
    unsigned how = (sure ? HOW_POST : HOW_WAIT) | (waits ? HOW_HOLD : 0);
    struct detour detour = {0};
    CUstream taker = stream;
    CUresult result =
        range.state == RANGE_DEVICE_ONLY ? bridge_detour_to(&detour, &taker, target, range.context) : CUDA_SUCCESS;
    if (!result)
        result = remote_ydMemset(how, target, pitch, value, element, width, height, taker);
    result = bridge_end_detour(&detour, result);
    return !result && waits ? client_cuStreamSynchronize(stream) : result;
}

CUresult memset_async(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width, size_t height,
                      CUstream stream)
{
    return fill(target, pitch, value, element, width, height, stream, false);
}

CUresult memset_now(CUdeviceptr target, size_t pitch, unsigned value, unsigned element, size_t width, size_t height,
                    CUstream stream)
{
    return fill(target, pitch, value, element, width, height, stream_resolve(NULL, stream), true);
}
