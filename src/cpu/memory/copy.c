#include "cpu/memory/copy.h"

#include "cpu/memory/array.h"
#include "cpu/stream/stream.h"

#include <stdlib.h>
#include <string.h>

enum memory_class { PAGEABLE, PINNED, ON_DEVICE };

/* One end of a copy as the program gives it. */
struct operand {
    CUmemorytype type;
    CUdeviceptr address;
    CUarray array;
    size_t x, y, z, pitch, height;
};

/* One end of a copy, checked. */
struct side {
    char *start;
    size_t row_stride, slice_stride;
    size_t span; /* from its first byte to past its last */
    enum memory_class class;
};

struct extent {
    size_t width, height, depth;
};

struct copy_work {
    struct work work;
    struct side to, from;
    struct extent extent;
    void *staging; /* a copy of the source, if that was read during the call */
};

static bool offset_of(const struct side *side, size_t x, size_t y, size_t z, size_t *offset)
{
    size_t rows, slices;
    return !__builtin_mul_overflow(y, side->row_stride, &rows) &&
           !__builtin_mul_overflow(z, side->slice_stride, &slices) && !__builtin_add_overflow(rows, slices, offset) &&
           !__builtin_add_overflow(*offset, x, offset);
}

static bool fits(size_t start, size_t length, size_t limit)
{
    return length <= limit && start <= limit - length;
}

static CUresult resolve_array(struct operand *operand, struct extent extent)
{
    CUarray array = operand->array;
    if (!object_is(array, OBJECT_ARRAY))
        return array ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
    REQUIRE(operand->x % array->element_bytes == 0 && extent.width % array->element_bytes == 0);
    REQUIRE(fits(operand->x, extent.width, array->row_bytes) && fits(operand->y, extent.height, array->rows) &&
            fits(operand->z, extent.depth, array->slices));
    operand->address = array->region->base;
    operand->pitch = array->row_bytes;
    operand->height = array->rows;
    return CUDA_SUCCESS;
}

static CUresult resolve(struct operand operand, struct extent extent, bool writes, struct side *side)
{
    REQUIRE(operand.type >= CU_MEMORYTYPE_HOST && operand.type <= CU_MEMORYTYPE_UNIFIED);
    if (operand.type == CU_MEMORYTYPE_ARRAY)
        TRY(resolve_array(&operand, extent));
    operand.pitch = operand.pitch ? operand.pitch : operand.x + extent.width;
    REQUIRE(fits(operand.x, extent.width, operand.pitch));
    REQUIRE(extent.depth == 1 || fits(operand.y, extent.height, operand.height));
    side->row_stride = operand.pitch;
    size_t offset;
    CUdeviceptr start, end;
    REQUIRE(operand.address && !__builtin_mul_overflow(operand.pitch, operand.height, &side->slice_stride));
    REQUIRE(offset_of(side, operand.x, operand.y, operand.z, &offset) &&
            offset_of(side, extent.width, extent.height - 1, extent.depth - 1, &side->span));
    REQUIRE(!__builtin_add_overflow(operand.address, offset, &start) &&
            !__builtin_add_overflow(start, side->span, &end));
    side->start = pointer_of(start);

    const struct region *region = region_find_any(start);
    if (!region && (operand.type == CU_MEMORYTYPE_HOST || operand.type == CU_MEMORYTYPE_UNIFIED)) {
        side->class = PAGEABLE;
        return region_check_pageable(start, side->span);
    }
    REQUIRE(region);
    side->class = region_is_host(region) ? PINNED : ON_DEVICE;
    return region_check_range(start, side->span, writes);
}

static void move(const struct side *to, const struct side *from, struct extent extent)
{
    for (size_t z = 0; z < extent.depth; z++)
        for (size_t y = 0; y < extent.height; y++)
            memmove(to->start + z * to->slice_stride + y * to->row_stride,
                    from->start + z * from->slice_stride + y * from->row_stride, extent.width);
}

static size_t bytes_of(struct extent extent)
{
    return extent.width * extent.height * extent.depth;
}

static CUresult check_copy(const struct work *work)
{
    const struct copy_work *copy = (const struct copy_work *)work;
    if (copy->from.class != PAGEABLE)
        TRY(region_check_mapped(address_of(copy->from.start), copy->from.span, false));
    if (copy->to.class != PAGEABLE)
        TRY(region_check_mapped(address_of(copy->to.start), copy->to.span, true));
    return CUDA_SUCCESS;
}

static CUresult run_copy(struct work *work, CUcontext context)
{
    (void)context;
    struct copy_work *copy = (struct copy_work *)work;
    move(&copy->to, &copy->from, copy->extent);
    return CUDA_SUCCESS;
}

static bool try_copy(struct work *work)
{
    return bytes_of(((struct copy_work *)work)->extent) <= INLINE_BYTES && run_copy(work, NULL) == CUDA_SUCCESS;
}

static void fini_copy(struct work *work)
{
    free(((struct copy_work *)work)->staging);
}

#define OPERAND(shape, end)                                                                                            \
    (struct operand)                                                                                                   \
    {                                                                                                                  \
        (shape)->end##MemoryType,                                                                                      \
            (shape)->end##MemoryType == CU_MEMORYTYPE_HOST ? address_of((shape)->end##Host) : (shape)->end##Device,    \
            (shape)->end##Array, (shape)->end##XInBytes, (shape)->end##Y, (shape)->end##Z, (shape)->end##Pitch,        \
            (shape)->end##Height                                                                                       \
    }

CUresult copy_work_create(const CUDA_MEMCPY3D *shape, CUcontext context, struct work **work)
{
    static const struct work_class class = {
        .check = check_copy, .try_run = try_copy, .run = run_copy, .fini = fini_copy};
    struct extent extent = {shape->WidthInBytes, shape->Height, shape->Depth};
    REQUIRE(extent.width && extent.height && extent.depth && !shape->srcLOD && !shape->dstLOD);
    struct side to, from;
    TRY(resolve(OPERAND(shape, src), extent, false, &from));
    TRY(resolve(OPERAND(shape, dst), extent, true, &to));
    struct copy_work *copy = work_create(sizeof *copy, &class, CU_GRAPH_NODE_TYPE_MEMCPY);
    if (!copy)
        return CUDA_ERROR_OUT_OF_MEMORY;
    copy->work.params.memcpy = (CUDA_MEMCPY_NODE_PARAMS){.copyCtx = context, .copyParams = *shape};
    copy->to = to;
    copy->from = from;
    copy->extent = extent;
    *work = &copy->work;
    return CUDA_SUCCESS;
}

/* Reads the source now, so that the caller need not wait for the stream's earlier work. */
static bool stage(struct copy_work *copy)
{
    struct extent extent = copy->extent;
    copy->staging = malloc(bytes_of(extent));
    if (!copy->staging)
        return false;
    struct side packed = {copy->staging, extent.width, extent.width * extent.height, bytes_of(extent), PAGEABLE};
    move(&packed, &copy->from, extent);
    copy->from = packed;
    return true;
}

/* Whether the call must wait for the copy, by "API synchronization behavior" in the driver's manual. If the source must
 * be read before the call returns and the stream is busy, it reads the source now to save the wait. */
static bool must_wait(struct copy_work *copy, CUstream stream, enum copy_mode mode)
{
    bool from_host = copy->from.class != ON_DEVICE, to_host = copy->to.class != ON_DEVICE;
    if (mode == COPY_IN_ORDER)
        return false;
    if (mode == COPY_SYNC)
        return from_host || to_host;
    if (copy->to.class == PAGEABLE || (from_host && to_host))
        return true;
    if (copy->from.class != PAGEABLE && mode != COPY_ASYNC_READ_NOW)
        return false;
    return task_done(stream->tail) || !stage(copy);
}

CUresult copy_submit(const CUDA_MEMCPY3D *shape, CUstream stream, enum copy_mode mode)
{
    STREAM_ENTER_WORK(stream);
    if (context_check_if_any() == CUDA_ERROR_CONTEXT_IS_DESTROYED)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    REQUIRE(shape);
    if (!shape->WidthInBytes || !shape->Height || !shape->Depth)
        return CUDA_SUCCESS;
    if (!stream->capture)
        TRY(stream_order(stream));
    struct work *work;
    TRY(copy_work_create(shape, stream->context, &work));
    bool wait = !stream->capture && must_wait((struct copy_work *)work, stream, mode);
    TRY(stream_submit(stream, work));
    return wait ? stream_drain(stream) : CUDA_SUCCESS;
}
