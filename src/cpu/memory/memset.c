#include "cpu/memory/memset.h"

#include "cpu/core/region.h"
#include "cpu/memory/copy.h"
#include "cpu/stream/stream.h"

#include <string.h>

static size_t span_of(const CUDA_MEMSET_NODE_PARAMS_v2 *fill)
{
    return (fill->height - 1) * fill->pitch + fill->width * fill->elementSize;
}

static void fill_row(void *row, const CUDA_MEMSET_NODE_PARAMS_v2 *fill)
{
    uint32_t value = fill->value;
    size_t width = fill->width;
    if (fill->elementSize == 1 || value == 0) {
        memset(row, (int)(value & 0xff), width * fill->elementSize);
    } else if (fill->elementSize == 2) {
        for (size_t i = 0; i < width; i++)
            ((uint16_t *)row)[i] = (uint16_t)value;
    } else {
        for (size_t i = 0; i < width; i++)
            ((uint32_t *)row)[i] = value;
    }
}

static CUresult run_memset(struct work *work, CUcontext context)
{
    (void)context;
    const CUDA_MEMSET_NODE_PARAMS_v2 *fill = &work->params.memset;
    for (size_t y = 0; y < fill->height; y++)
        fill_row(pointer_of(fill->dst + y * fill->pitch), fill);
    return CUDA_SUCCESS;
}

static bool try_memset(struct work *work)
{
    return span_of(&work->params.memset) <= INLINE_BYTES && run_memset(work, NULL) == CUDA_SUCCESS;
}

static CUresult check_memset(const struct work *work)
{
    return region_check_mapped(work->params.memset.dst, span_of(&work->params.memset), true);
}

CUresult memset_work_create(const CUDA_MEMSET_NODE_PARAMS_v2 *fill, struct work **work)
{
    static const struct work_class class = {.check = check_memset, .try_run = try_memset, .run = run_memset};
    size_t unit = fill->elementSize, row, span;
    REQUIRE((unit == 1 || unit == 2 || unit == 4) && fill->dst % unit == 0 && fill->width && fill->height);
    REQUIRE(!__builtin_mul_overflow(fill->width, unit, &row));
    REQUIRE(fill->height == 1 || (fill->pitch >= row && fill->pitch % unit == 0));
    REQUIRE(!__builtin_mul_overflow(fill->height - 1, fill->pitch, &span) && !__builtin_add_overflow(span, row, &span));
    TRY(region_check_range(fill->dst, span, true));
    *work = work_create(sizeof **work, &class, CU_GRAPH_NODE_TYPE_MEMSET);
    if (!*work)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*work)->params.memset = *fill;
    return CUDA_SUCCESS;
}

/* Even the synchronous forms wait only when they fill memory that the host can see. */
static CUresult submit(CUDA_MEMSET_NODE_PARAMS_v2 fill, CUstream stream, bool synchronous)
{
    STREAM_ENTER_WORK(stream);
    if (!fill.width || !fill.height)
        return CUDA_SUCCESS;
    fill.ctx = stream->context;
    struct work *work;
    TRY(memset_work_create(&fill, &work));
    const struct region *region = region_find(fill.dst);
    bool wait = synchronous && (region_is_host(region) || region->managed);
    TRY(stream_submit(stream, work));
    return wait ? stream_drain(stream) : CUDA_SUCCESS;
}

#define DEFINE_MEMSETS(bits, type)                                                                                     \
    CUresult cuMemsetD##bits##_v2(CUdeviceptr to, type value, size_t count)                                            \
    {                                                                                                                  \
        return cuMemsetD2D##bits##_v2(to, 0, value, count, 1);                                                         \
    }                                                                                                                  \
    CUresult cuMemsetD##bits##Async(CUdeviceptr to, type value, size_t count, CUstream stream)                         \
    {                                                                                                                  \
        return cuMemsetD2D##bits##Async(to, 0, value, count, 1, stream);                                               \
    }                                                                                                                  \
    CUresult cuMemsetD2D##bits##_v2(CUdeviceptr to, size_t pitch, type value, size_t width, size_t height)             \
    {                                                                                                                  \
        return submit((CUDA_MEMSET_NODE_PARAMS_v2){to, pitch, value, sizeof value, width, height, NULL}, NULL, true);  \
    }                                                                                                                  \
    CUresult cuMemsetD2D##bits##Async(CUdeviceptr to, size_t pitch, type value, size_t width, size_t height,           \
                                      CUstream stream)                                                                 \
    {                                                                                                                  \
        return submit((CUDA_MEMSET_NODE_PARAMS_v2){to, pitch, value, sizeof value, width, height, NULL}, stream,       \
                      false);                                                                                          \
    }

DEFINE_MEMSETS(8, unsigned char)
DEFINE_MEMSETS(16, unsigned short)
DEFINE_MEMSETS(32, unsigned)
