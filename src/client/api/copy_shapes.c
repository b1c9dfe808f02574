/* Converts each of CUDA's forms of a copy into the most general one, CUDA_MEMCPY3D. */
#include "client/api/copy.h"
#include "client/state/context.h"
#include "client/state/range.h"
#include "client/work/copy_plan.h"
#include "client/work/wait.h"
#include "generated/client.h"

CUresult copy_linear(CUdeviceptr to, CUmemorytype to_type, CUdeviceptr from, CUmemorytype from_type, size_t size,
                     CUstream stream, enum copy_when when)
{
    CUDA_MEMCPY3D copy = {.WidthInBytes = size, .Height = 1, .Depth = 1};
    copy.dstMemoryType = to_type;
    copy.dstDevice = to;
    copy.srcMemoryType = from_type;
    copy.srcDevice = from;
    return copy_3d(&copy, stream, when);
}

CUresult copy_row(CUarray to_array, size_t to, CUarray from_array, size_t from, size_t size, CUstream stream,
                  enum copy_when when)
{
    if (!to_array && !from_array)
        return CUDA_ERROR_INVALID_HANDLE;
    CUDA_MEMCPY3D copy = {.dstArray = to_array, .srcArray = from_array, .WidthInBytes = size, .Height = 1, .Depth = 1};
    copy.dstMemoryType = to_array ? CU_MEMORYTYPE_ARRAY : COPY_ANY;
    copy.dstXInBytes = to_array ? to : 0;
    copy.dstDevice = to_array ? 0 : to;
    copy.srcMemoryType = from_array ? CU_MEMORYTYPE_ARRAY : COPY_ANY;
    copy.srcXInBytes = from_array ? from : 0;
    copy.srcDevice = from_array ? 0 : from;
    return copy_3d(&copy, stream, when);
}

/* The fields that every form has, for the end `src` or `dst`. */
#define PLANE(copy, end)                                                                                               \
    .end##XInBytes = (copy)->end##XInBytes, .end##Y = (copy)->end##Y, .end##MemoryType = (copy)->end##MemoryType,      \
    .end##Host = (copy)->end##Host, .end##Device = (copy)->end##Device, .end##Array = (copy)->end##Array,              \
    .end##Pitch = (copy)->end##Pitch
#define VOLUME(copy, end)                                                                                              \
    PLANE(copy, end), .end##Z = (copy)->end##Z, .end##LOD = (copy)->end##LOD, .end##Height = (copy)->end##Height

CUresult copy_2d(const CUDA_MEMCPY2D *copy, CUstream stream, enum copy_when when)
{
    if (!copy)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_MEMCPY3D general = {
        PLANE(copy, src), PLANE(copy, dst), .WidthInBytes = copy->WidthInBytes, .Height = copy->Height, .Depth = 1,
    };
    return copy_3d(&general, stream, when);
}

/* The two contexts are ignored: with unified addressing, each address says which device it is on. */
CUresult copy_peer(const CUDA_MEMCPY3D_PEER *copy, CUstream stream, enum copy_when when)
{
    if (!copy)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_MEMCPY3D general = {
        VOLUME(copy, src),      VOLUME(copy, dst),    .WidthInBytes = copy->WidthInBytes,
        .Height = copy->Height, .Depth = copy->Depth,
    };
    return copy_3d(&general, stream, when);
}

/* ---- Batches */

static bool is_order(CUmemcpySrcAccessOrder order)
{
    return order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
}

/* A pageable source that is to be read in the stream's order must wait for the stream. */
static CUresult copy_in_order(const CUDA_MEMCPY3D *copy, CUmemcpySrcAccessOrder order, CUstream stream)
{
    struct range range;
    bool pageable = copy->srcMemoryType != CU_MEMORYTYPE_ARRAY && !range_find(copy->srcDevice, 1, &range);
    CUresult result = pageable && order == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM ? wait_for_stream(stream) : 0;
    return result ? result
                  : copy_3d(copy, stream,
                            order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL ? COPY_SNAPSHOT : COPY_ASYNC);
}

static CUresult check_batch(size_t count, size_t *failed, CUstream handle)
{
    const struct stream *stream = stream_find(handle);
    if (failed)
        *failed = SIZE_MAX;
    if (!count || !handle)
        return CUDA_ERROR_INVALID_VALUE; /* the legacy stream takes no batches */
    return stream && stream->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

static CUresult fail_at(size_t index, size_t *failed, CUresult result)
{
    if (failed)
        *failed = index;
    return result;
}

CUresult copy_batch(const CUdeviceptr *to, const CUdeviceptr *from, const size_t *sizes, size_t count,
                    const CUmemcpyAttributes *attributes, const size_t *firsts, size_t attribute_count, size_t *failed,
                    CUstream stream)
{
    CUresult result = check_batch(count, failed, stream);
    if (result)
        return result;
    if (!to || !from || !sizes || !attributes || !firsts || !attribute_count || attribute_count > count)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < attribute_count; i++)
        if (!is_order(attributes[i].srcAccessOrder) || firsts[i] >= count ||
            (i ? firsts[i] <= firsts[i - 1] : firsts[0]))
            return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0, which = 0; i < count; i++) {
        which += which + 1 < attribute_count && firsts[which + 1] == i;
        CUDA_MEMCPY3D copy = {
            .dstDevice = to[i], .srcDevice = from[i], .WidthInBytes = sizes[i], .Height = 1, .Depth = 1};
        copy.dstMemoryType = copy.srcMemoryType = COPY_ANY;
        if ((result = copy_in_order(&copy, attributes[which].srcAccessOrder, stream)))
            return fail_at(i, failed, result);
    }
    return CUDA_SUCCESS;
}

/* Returns 0 for an array that is not known, and for formats whose elements are not whole bytes of one plane. */
static size_t element_size(CUarray array)
{
    CUDA_ARRAY3D_DESCRIPTOR descriptor;
    if (client_cuArray3DGetDescriptor_v2(&descriptor, array) != CUDA_SUCCESS)
        return 0;
    size_t channels = descriptor.NumChannels;
    switch (descriptor.Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
    case CU_AD_FORMAT_UNORM_INT8X1 ... CU_AD_FORMAT_UNORM_INT8X4:
    case CU_AD_FORMAT_SNORM_INT8X1 ... CU_AD_FORMAT_SNORM_INT8X4:
        return channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
    case CU_AD_FORMAT_UNORM_INT16X1 ... CU_AD_FORMAT_UNORM_INT16X4:
    case CU_AD_FORMAT_SNORM_INT16X1 ... CU_AD_FORMAT_SNORM_INT16X4:
        return 2 * channels;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4 * channels;
    case CU_AD_FORMAT_UNORM_INT_101010_2:
        return 4;
    default:
        return 0;
    }
}

static bool is_array(const CUmemcpy3DOperand *operand)
{
    return operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY;
}

#define OPERAND(copy, end, operand, element)                                                                           \
    if (is_array(operand)) {                                                                                           \
        (copy).end##MemoryType = CU_MEMORYTYPE_ARRAY;                                                                  \
        (copy).end##Array = (operand)->op.array.array;                                                                 \
        (copy).end##XInBytes = (operand)->op.array.offset.x * (element);                                               \
        (copy).end##Y = (operand)->op.array.offset.y;                                                                  \
        (copy).end##Z = (operand)->op.array.offset.z;                                                                  \
    } else if ((operand)->type == CU_MEMCPY_OPERAND_TYPE_POINTER) {                                                    \
        (copy).end##MemoryType = COPY_ANY;                                                                             \
        (copy).end##Device = (operand)->op.ptr.ptr;                                                                    \
        (copy).end##Pitch = (operand)->op.ptr.rowLength * (element);                                                   \
        (copy).end##Height = (operand)->op.ptr.layerHeight;                                                            \
    }

static CUresult copy_operation(const CUDA_MEMCPY3D_BATCH_OP *operation, CUstream stream)
{
    const CUmemcpy3DOperand *to = &operation->dst, *from = &operation->src;
    const CUextent3D *extent = &operation->extent;
    size_t element = is_array(to)     ? element_size(to->op.array.array)
                     : is_array(from) ? element_size(from->op.array.array)
                                      : 1;
    if (!element || !is_order(operation->srcAccessOrder) || !extent->width || !extent->height || !extent->depth ||
        (is_array(from) && element != element_size(from->op.array.array)))
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_MEMCPY3D copy = {.WidthInBytes = extent->width * element, .Height = extent->height, .Depth = extent->depth};
    OPERAND(copy, dst, to, element)
    OPERAND(copy, src, from, element)
    return copy_in_order(&copy, operation->srcAccessOrder, stream);
}

CUresult copy_batch_3d(size_t count, const CUDA_MEMCPY3D_BATCH_OP *copies, size_t *failed, unsigned long long flags,
                       CUstream stream)
{
    CUresult result = check_batch(count, failed, stream);
    if (result || !copies || flags)
        return result ? result : CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < count; i++)
        if ((result = copy_operation(&copies[i], stream)))
            return fail_at(i, failed, result);
    return CUDA_SUCCESS;
}

CUresult client_cuMemcpyWithAttributesAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUmemcpyAttributes *attr,
                                            CUstream hStream)
{
    return copy_batch(&dst, &src, &size, 1, attr, &(size_t){0}, 1, NULL, hStream);
}

CUresult client_cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP *op, unsigned long long flags, CUstream hStream)
{
    return copy_batch_3d(1, op, NULL, flags, hStream);
}
