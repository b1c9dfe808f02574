#include "cpu/memory/array.h"

#include "cpu/core/device.h"
#include "cpu/stream/capture.h"
#include "cpu/stream/stream.h"

#include <stdlib.h>

static size_t channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

size_t array_element_bytes(CUarray_format format, unsigned channels)
{
    return channels == 1 || channels == 2 || channels == 4 ? channel_bytes(format) * channels : 0;
}

static CUresult check_descriptor(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    REQUIRE(shape && shape->Width && shape->Width <= DEVICE_MAX_WIDTH);
    REQUIRE(shape->Height <= DEVICE_MAX_HEIGHT && shape->Depth <= DEVICE_MAX_DEPTH);
    REQUIRE(shape->Height || !shape->Depth || (shape->Flags & CUDA_ARRAY3D_LAYERED));
    if (shape->Flags & CUDA_ARRAY3D_CUBEMAP)
        REQUIRE(shape->Width == shape->Height && shape->Depth && shape->Depth % CUBE_FACES == 0);
    if (shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(array_element_bytes(shape->Format, shape->NumChannels));
    return CUDA_SUCCESS;
}

static void array_destroy(void *self)
{
    CUarray array = self;
    region_destroy(array->region);
    object_unregister(&array->object);
    free(array);
}

static CUresult array_create(CUcontext context, const CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray *out)
{
    TRY(check_descriptor(shape));
    TRY(capture_check_unsafe());
    struct CUarray_st array = {.descriptor = *shape,
                               .element_bytes = array_element_bytes(shape->Format, shape->NumChannels),
                               .rows = shape->Height ? shape->Height : 1,
                               .slices = shape->Depth ? shape->Depth : 1};
    array.row_bytes = shape->Width * array.element_bytes;
    TRY(region_allocate(context, REGION_ARRAY, array.row_bytes * array.rows * array.slices, &array.region));
    *out = malloc(sizeof **out);
    if (!*out) {
        region_destroy(array.region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    **out = array;
    return CUDA_SUCCESS;
}

CUresult cuArray3DCreate(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    CONTEXT_ENTER();
    REQUIRE(array);
    TRY(array_create(context, shape, array));
    context_adopt(context, &(*array)->object, OBJECT_ARRAY, array_destroy);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    REQUIRE(shape);
    return cuArray3DCreate(
        array, &(CUDA_ARRAY3D_DESCRIPTOR){shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0});
}

CUresult cuArrayDestroy(CUarray array)
{
    CONTEXT_ENTER();
    TRY(capture_check_unsafe());
    if (object_is(array, OBJECT_ARRAY))
        TRY(streams_drain(array->region->context));
    if (!object_is(array, OBJECT_ARRAY))
        return CUDA_ERROR_INVALID_HANDLE;
    /* A mipmap's level is freed with its mipmapped array. Programs destroy levels all the same, so that does
     * nothing. */
    if (!array->is_level)
        array_destroy(array);
    return CUDA_SUCCESS;
}

CUresult cuArray3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array)
{
    CONTEXT_ENTER();
    if (!object_is(array, OBJECT_ARRAY))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(shape);
    *shape = array->descriptor;
    return CUDA_SUCCESS;
}

CUresult cuArrayGetDescriptor(CUDA_ARRAY_DESCRIPTOR *shape, CUarray array)
{
    CUDA_ARRAY3D_DESCRIPTOR full;
    TRY(cuArray3DGetDescriptor(&full, array));
    REQUIRE(shape && !full.Depth);
    *shape = (CUDA_ARRAY_DESCRIPTOR){full.Width, full.Height, full.Format, full.NumChannels};
    return CUDA_SUCCESS;
}

static void mipmap_destroy(void *self)
{
    CUmipmappedArray mipmap = self;
    for (unsigned i = 0; i < mipmap->level_count; i++)
        array_destroy(mipmap->levels[i]);
    object_unregister(&mipmap->object);
    free(mipmap);
}

/* Makes `shape` that of the next mipmap level, or returns false if it is the smallest. The number of layers or cube
 * faces does not shrink. */
static bool halve(CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    size_t *sizes[] = {&shape->Width, &shape->Height, &shape->Depth};
    bool smaller = false;
    for (int i = 0; i < (shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP) ? 2 : 3); i++) {
        if (*sizes[i] > 1) {
            *sizes[i] /= 2;
            smaller = true;
        }
    }
    return smaller;
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *out, const CUDA_ARRAY3D_DESCRIPTOR *base, unsigned level_count)
{
    CONTEXT_ENTER();
    REQUIRE(out && base);
    CUmipmappedArray mipmap = calloc(1, sizeof *mipmap);
    if (!mipmap)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUDA_ARRAY3D_DESCRIPTOR shape = *base;
    do {
        CUarray level;
        CUresult result = array_create(context, &shape, &level);
        if (result != CUDA_SUCCESS) {
            mipmap_destroy(mipmap);
            return result;
        }
        level->is_level = true;
        object_register(&level->object, OBJECT_ARRAY);
        mipmap->levels[mipmap->level_count++] = level;
    } while (mipmap->level_count < level_count && halve(&shape));
    context_adopt(context, &mipmap->object, OBJECT_MIPMAP, mipmap_destroy);
    *out = mipmap;
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayGetLevel(CUarray *level, CUmipmappedArray mipmap, unsigned index)
{
    CONTEXT_ENTER();
    if (!object_is(mipmap, OBJECT_MIPMAP))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(level && index < mipmap->level_count);
    *level = mipmap->levels[index];
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray mipmap)
{
    CONTEXT_ENTER();
    TRY(capture_check_unsafe());
    if (object_is(mipmap, OBJECT_MIPMAP))
        TRY(streams_drain(mipmap->levels[0]->region->context));
    if (!object_is(mipmap, OBJECT_MIPMAP))
        return CUDA_ERROR_INVALID_HANDLE;
    mipmap_destroy(mipmap);
    return CUDA_SUCCESS;
}
