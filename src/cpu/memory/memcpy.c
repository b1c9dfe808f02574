/* The many forms of cuMemcpy, each rewritten as a CUDA_MEMCPY3D. */
#include "cpu/core/context.h"
#include "cpu/memory/array.h"
#include "cpu/memory/copy.h"

/* One end of a one-dimensional copy. */
struct end {
    CUmemorytype type;
    CUdeviceptr address;
    CUarray array;
    size_t offset;
};

static struct end host(const void *pointer)
{
    return (struct end){.type = CU_MEMORYTYPE_HOST, .address = address_of(pointer)};
}

static struct end device(CUdeviceptr address)
{
    return (struct end){.type = CU_MEMORYTYPE_DEVICE, .address = address};
}

static struct end unified(CUdeviceptr address)
{
    return (struct end){.type = CU_MEMORYTYPE_UNIFIED, .address = address};
}

static struct end in_array(CUarray array, size_t offset)
{
    return (struct end){.type = CU_MEMORYTYPE_ARRAY, .array = array, .offset = offset};
}

#define SET_END(shape, side, end)                                                                                      \
    do {                                                                                                               \
        (shape).side##MemoryType = (end).type;                                                                         \
        if ((end).type == CU_MEMORYTYPE_HOST)                                                                          \
            (shape).side##Host = pointer_of((end).address);                                                            \
        else                                                                                                           \
            (shape).side##Device = (end).address;                                                                      \
        (shape).side##Array = (end).array;                                                                             \
        (shape).side##XInBytes = (end).offset;                                                                         \
    } while (0)

static CUresult copy_1d(struct end to, struct end from, size_t size, CUstream stream, enum copy_mode mode)
{
    CUDA_MEMCPY3D shape = {.WidthInBytes = size, .Height = 1, .Depth = 1};
    SET_END(shape, dst, to);
    SET_END(shape, src, from);
    return copy_submit(&shape, stream, mode);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return copy_1d(unified(to), unified(from), size, NULL, COPY_SYNC);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy_1d(unified(to), unified(from), size, stream, COPY_ASYNC);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
    return copy_1d(device(to), host(from), size, NULL, COPY_SYNC);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    return copy_1d(device(to), host(from), size, stream, COPY_ASYNC);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
    return copy_1d(host(to), device(from), size, NULL, COPY_SYNC);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy_1d(host(to), device(from), size, stream, COPY_ASYNC);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return copy_1d(device(to), device(from), size, NULL, COPY_SYNC);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return copy_1d(device(to), device(from), size, stream, COPY_ASYNC);
}

CUresult cuMemcpyHtoA(CUarray to, size_t offset, const void *from, size_t size)
{
    return copy_1d(in_array(to, offset), host(from), size, NULL, COPY_SYNC);
}

CUresult cuMemcpyHtoAAsync(CUarray to, size_t offset, const void *from, size_t size, CUstream stream)
{
    return copy_1d(in_array(to, offset), host(from), size, stream, COPY_ASYNC);
}

CUresult cuMemcpyAtoH(void *to, CUarray from, size_t offset, size_t size)
{
    return copy_1d(host(to), in_array(from, offset), size, NULL, COPY_SYNC);
}

CUresult cuMemcpyAtoHAsync(void *to, CUarray from, size_t offset, size_t size, CUstream stream)
{
    return copy_1d(host(to), in_array(from, offset), size, stream, COPY_ASYNC);
}

CUresult cuMemcpyDtoA(CUarray to, size_t offset, CUdeviceptr from, size_t size)
{
    return copy_1d(in_array(to, offset), device(from), size, NULL, COPY_SYNC);
}

CUresult cuMemcpyAtoD(CUdeviceptr to, CUarray from, size_t offset, size_t size)
{
    return copy_1d(device(to), in_array(from, offset), size, NULL, COPY_SYNC);
}

CUresult cuMemcpyAtoA(CUarray to, size_t to_offset, CUarray from, size_t from_offset, size_t size)
{
    return copy_1d(in_array(to, to_offset), in_array(from, from_offset), size, NULL, COPY_SYNC);
}

/* All contexts share one address space, so a peer copy only needs its contexts to exist. */
static CUresult check_peers(CUcontext to, CUcontext from)
{
    DRIVER_ENTER();
    TRY(context_get(to, &to));
    return context_get(from, &from);
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size)
{
    TRY(check_peers(to_context, from_context));
    return cuMemcpyDtoD(to, from, size);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size,
                           CUstream stream)
{
    TRY(check_peers(to_context, from_context));
    return cuMemcpyDtoDAsync(to, from, size, stream);
}

/* The members that the 2D and the peer descriptions share with CUDA_MEMCPY3D. */
#define PLANE_OF(from, side)                                                                                           \
    .side##XInBytes = (from)->side##XInBytes, .side##Y = (from)->side##Y,                                              \
    .side##MemoryType = (from)->side##MemoryType, .side##Host = (from)->side##Host,                                    \
    .side##Device = (from)->side##Device, .side##Array = (from)->side##Array, .side##Pitch = (from)->side##Pitch

static CUresult copy_2d(const CUDA_MEMCPY2D *plane, CUstream stream, enum copy_mode mode)
{
    REQUIRE(plane);
    CUDA_MEMCPY3D shape = {PLANE_OF(plane, src), PLANE_OF(plane, dst), .WidthInBytes = plane->WidthInBytes,
                           .Height = plane->Height, .Depth = 1};
    return copy_submit(&shape, stream, mode);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *plane)
{
    return copy_2d(plane, NULL, COPY_SYNC);
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *plane)
{
    return copy_2d(plane, NULL, COPY_SYNC);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *plane, CUstream stream)
{
    return copy_2d(plane, stream, COPY_ASYNC);
}

CUresult cuMemcpy3D(const CUDA_MEMCPY3D *shape)
{
    return copy_submit(shape, NULL, COPY_SYNC);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *shape, CUstream stream)
{
    return copy_submit(shape, stream, COPY_ASYNC);
}

static CUresult copy_3d_peer(const CUDA_MEMCPY3D_PEER *peer, CUstream stream, enum copy_mode mode)
{
    REQUIRE(peer);
    TRY(check_peers(peer->dstContext, peer->srcContext));
    CUDA_MEMCPY3D shape = {PLANE_OF(peer, src),
                           PLANE_OF(peer, dst),
                           .srcZ = peer->srcZ,
                           .srcHeight = peer->srcHeight,
                           .dstZ = peer->dstZ,
                           .dstHeight = peer->dstHeight,
                           .WidthInBytes = peer->WidthInBytes,
                           .Height = peer->Height,
                           .Depth = peer->Depth};
    return copy_submit(&shape, stream, mode);
}

CUresult cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER *peer)
{
    return copy_3d_peer(peer, NULL, COPY_SYNC);
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *peer, CUstream stream)
{
    return copy_3d_peer(peer, stream, COPY_ASYNC);
}

static CUresult batch_mode(CUmemcpySrcAccessOrder order, CUstream stream, enum copy_mode *mode)
{
    REQUIRE(stream && stream != CU_STREAM_LEGACY);
    REQUIRE(order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY);
    *mode = order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL ? COPY_ASYNC_READ_NOW : COPY_IN_ORDER;
    return CUDA_SUCCESS;
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attributes, size_t *firsts, size_t attribute_count, CUstream stream)
{
    REQUIRE(to && from && sizes && count && attributes && firsts);
    REQUIRE(attribute_count && attribute_count <= count && firsts[0] == 0);
    for (size_t i = 1; i < attribute_count; i++)
        REQUIRE(firsts[i] > firsts[i - 1] && firsts[i] < count);
    for (size_t i = 0, group = 0; i < count; i++) {
        if (group + 1 < attribute_count && firsts[group + 1] == i)
            group++;
        enum copy_mode mode;
        TRY(batch_mode(attributes[group].srcAccessOrder, stream, &mode));
        TRY(copy_1d(unified(to[i]), unified(from[i]), sizes[i], stream, mode));
    }
    return CUDA_SUCCESS;
}

/* A batched copy's x offsets and width are in array elements if either side is an array, and otherwise in bytes. This
 * sets `*bytes` only for an array. */
static CUresult element_bytes(const CUmemcpy3DOperand *operand, size_t *bytes)
{
    DRIVER_ENTER();
    if (operand->type == CU_MEMCPY_OPERAND_TYPE_POINTER)
        return CUDA_SUCCESS;
    REQUIRE(operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY && object_is(operand->op.array.array, OBJECT_ARRAY));
    *bytes = operand->op.array.array->element_bytes;
    return CUDA_SUCCESS;
}

#define SET_OPERAND(shape, side, copy, unit)                                                                           \
    do {                                                                                                               \
        const CUmemcpy3DOperand *given = &(copy)->side;                                                                \
        if (given->type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {                                                             \
            SET_END(shape, side, in_array(given->op.array.array, given->op.array.offset.x *(unit)));                   \
            (shape).side##Y = given->op.array.offset.y;                                                                \
            (shape).side##Z = given->op.array.offset.z;                                                                \
        } else {                                                                                                       \
            SET_END(shape, side, unified(given->op.ptr.ptr));                                                          \
            size_t row = given->op.ptr.rowLength, layer = given->op.ptr.layerHeight;                                   \
            (shape).side##Pitch = row ? row * (unit) : (shape).WidthInBytes;                                           \
            (shape).side##Height = layer ? layer : (shape).Height;                                                     \
        }                                                                                                              \
    } while (0)

CUresult cuMemcpy3DBatchAsync(size_t count, CUDA_MEMCPY3D_BATCH_OP *copies, unsigned long long flags, CUstream stream)
{
    REQUIRE(count && copies && flags == 0);
    for (const CUDA_MEMCPY3D_BATCH_OP *copy = copies; copy < copies + count; copy++) {
        size_t unit = 1;
        enum copy_mode mode;
        TRY(element_bytes(&copy->src, &unit));
        TRY(element_bytes(&copy->dst, &unit));
        TRY(batch_mode(copy->srcAccessOrder, stream, &mode));
        CUDA_MEMCPY3D shape = {.Height = copy->extent.height, .Depth = copy->extent.depth};
        REQUIRE(!__builtin_mul_overflow(copy->extent.width, unit, &shape.WidthInBytes));
        SET_OPERAND(shape, src, copy, unit);
        SET_OPERAND(shape, dst, copy, unit);
        TRY(copy_submit(&shape, stream, mode));
    }
    return CUDA_SUCCESS;
}
