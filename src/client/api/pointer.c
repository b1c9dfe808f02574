/* Pointer attributes. The table of ranges answers the common ones, and the driver the rest. */
#include "client/memory/coherence.h"
#include "client/rpc/route.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "client/state/object.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "generated/client.h"

static size_t size_of(CUpointer_attribute attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
        return sizeof(CUDA_POINTER_ATTRIBUTE_P2P_TOKENS);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_MAPPED:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
    case CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL:
        return sizeof(int);
    default:
        return sizeof(uint64_t);
    }
}

/* NVIDIA's driver says yes for memory from cuMemAlloc even on a GPU with no engine for it, and then no for virtual
 * memory. So it is asked once about a byte of its own, which ends with the context: a free would wait for the device.
 */
static bool ask_about_decompression(const struct range *range, uint64_t *value)
{
    struct device *device = &devices[range->device];
    if (!device->decompression_is_known) {
        CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE;
        CUcontext before = this_thread.current;
        CUdeviceptr byte;
        CUresult refusal;
        uint64_t answer[2] = {0};
        this_thread.current = range->context;
        bool answered = !remote_cuMemAlloc_v2_with(OPTIONS(.internal = true), &byte, 1) &&
                        !remote_ydPointerAttributes(byte, 1, &attribute, false, answer, &refusal) && !refusal;
        this_thread.current = before;
        if (!answered)
            return false;
        device->can_decompress = answer[0] != 0;
        device->decompression_is_known = true;
    }
    *value = device->can_decompress;
    return true;
}

/* The driver knows only the chunk that such an allocation lies in, and takes that for the program's virtual memory. */
static bool answer_for_arena(const struct range *range, CUpointer_attribute attribute, uint64_t *value)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *value = (uint64_t)range->context;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *value = range->span.start;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *value = range->span.size;
        return true;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *value = range->buffer_id;
        return true;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *value = range->sync_memops;
        return true;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *value = range->kind == RANGE_PLAIN;
        return true;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *value = CU_MEM_HANDLE_TYPE_NONE;
        return true;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *value = (uint64_t)range->pool;
        return true;
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        *value = 0;
        return range->pool != NULL;
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        *value = 0;
        return range->pool || ask_about_decompression(range, value);
    default:
        return false;
    }
}

/* Returns false if only the driver knows. */
static bool answer(const struct range *range, CUdeviceptr pointer, CUpointer_attribute attribute, uint64_t *value)
{
    if (range->chunk && answer_for_arena(range, attribute, value))
        return true;
    if (range->allocation)
        return false;
    if (range->block &&
        (attribute == CU_POINTER_ATTRIBUTE_CONTEXT || attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)) {
        *value = attribute == CU_POINTER_ATTRIBUTE_CONTEXT ? 0 : (uint64_t)range->pool;
        return true;
    }
    bool own = range->kind == RANGE_PLAIN || range_is_host(range);
    bool pooled = range->kind == RANGE_POOLED || range->kind == RANGE_MAPPED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *value = (uint64_t)range->context;
        return (own && !context_any_green) || pooled;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *value = range_is_host(range) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return true;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *value = pointer;
        return !range->closed && context_current() && (device_count == 1 || context_current()->device == range->device);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        *value = range->state == RANGE_DEVICE_ONLY ? 0 : pointer;
        return true;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *value = range->kind == RANGE_MANAGED;
        return true;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *value = range->device;
        return own || device_count == 1;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *value = range->span.start;
        return own;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *value = range->span.size;
        return own;
    default:
        return false;
    }
}

static CUresult get(void *data, CUpointer_attribute attribute, CUdeviceptr pointer, bool lenient)
{
    uint64_t value[2] = {0};
    struct range range;
    CUresult result = CUDA_SUCCESS, refusal = CUDA_SUCCESS;
    bool known = range_find(pointer, 1, &range);
    if (known && answer(&range, pointer, attribute, value)) {
        bool absent = attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !value[0];
        refusal = absent && !lenient ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    } else if (known || (session_owner(pointer) && !range_is_in_arena(pointer))) {
        result = known && range_is_host(&range) ? coherence_expose(pointer) : CUDA_SUCCESS;
        /* Translated values are read whole. Others keep what the driver leaves alone. */
        if (attribute != CU_POINTER_ATTRIBUTE_CONTEXT && attribute != CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
            memcpy(value, data, size_of(attribute));
        if (!result)
            result = remote_ydPointerAttributes(pointer, 1, &attribute, lenient, value, &refusal);
        if (!result &&
            (attribute == CU_POINTER_ATTRIBUTE_CONTEXT || attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) && value[0])
            object_adopt(value[0], range_owner(pointer) ? range_owner(pointer) : route_current());
    } else if (!lenient || attribute < CU_POINTER_ATTRIBUTE_CONTEXT ||
               attribute > CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE) {
        refusal = CUDA_ERROR_INVALID_VALUE;
    } else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR || attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) {
        return CUDA_SUCCESS; /* NVIDIA's driver writes nothing */
    } else {
        value[0] = attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER     ? pointer
                   : attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? (unsigned)CU_DEVICE_INVALID
                                                                      : 0;
    }
    if (!result && !refusal)
        memcpy(data, value, size_of(attribute));
    return result ? result : refusal;
}

CUresult client_cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    return data ? get(data, attribute, ptr, false) : CUDA_ERROR_INVALID_VALUE;
}

CUresult client_cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes, void **data,
                                       CUdeviceptr ptr)
{
    CUresult result = numAttributes && attributes && data ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; !result && i < numAttributes; i++)
        result = data[i] ? get(data[i], attributes[i], ptr, true) : CUDA_ERROR_INVALID_VALUE;
    return result;
}

static void set_sync_memops(struct range *range)
{
    range->sync_memops = true;
}

static void clear_sync_memops(struct range *range)
{
    range->sync_memops = false;
}

CUresult client_cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    struct range range;
    bool known = range_find(ptr, 1, &range);
    if (known && range.chunk && value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) {
        range_update(range.span, *(const unsigned char *)value ? set_sync_memops : clear_sync_memops);
        return CUDA_SUCCESS;
    }
    CUresult result = known && range_is_host(&range) ? coherence_expose(ptr) : CUDA_SUCCESS;
    return result ? result : remote_cuPointerSetAttribute(value, attribute, range_hide(ptr));
}
