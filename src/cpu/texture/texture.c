#include "cpu/texture/texture.h"

#include "cpu/core/device.h"
#include "cpu/stream/stream.h"
#include "cpu/texture/sampler.h"

#include <stdlib.h>

enum { MAX_HANDLES = 1 << 20 };

/* Indexed by handle, and no object has handle 0. Entries are written under the lock, and are atomic because kernels
 * read them without it. */
static struct texture *_Atomic textures[MAX_HANDLES];

/* As with NVIDIA's driver, an object gets the lowest handle that is free. None below this one is. */
static uint32_t lowest_free = 1;

static struct texture *find(uint64_t handle, bool is_surface)
{
    struct texture *texture = handle < MAX_HANDLES ? textures[handle] : NULL;
    return texture && texture->is_surface == is_surface ? texture : NULL;
}

CUresult texture_perform(struct texture_access *access, const char **cause)
{
    const struct texture *texture = find(access->handle, access->operation >= SURFACE_LOAD);
    if (!texture) {
        *cause = "it used a texture or surface object that does not exist";
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    if (texture->is_surface)
        return surface_access(texture, access, cause);
    sampler_read(texture, access);
    return CUDA_SUCCESS;
}

static CUresult set_format(struct texture *texture, CUarray_format format, unsigned channels)
{
    texture->format = format;
    texture->channels = channels;
    texture->element_bytes = array_element_bytes(format, channels);
    REQUIRE(texture->element_bytes);
    return CUDA_SUCCESS;
}

static CUresult add_array(struct texture *texture, CUarray array)
{
    if (!object_is(array, OBJECT_ARRAY))
        return CUDA_ERROR_INVALID_HANDLE;
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &array->descriptor;
    texture->levels[texture->level_count++] =
        (struct texture_image){pointer_of(array->region->base),
                               {(int)shape->Width, (int)array->rows, (int)array->slices},
                               array->row_bytes,
                               array->row_bytes * array->rows};
    return set_format(texture, shape->Format, shape->NumChannels);
}

static CUresult add_rows(struct texture *texture, CUdeviceptr start, size_t width, size_t height, size_t pitch)
{
    REQUIRE(width && height && start % DEVICE_PITCH_ALIGNMENT == 0);
    TRY(region_check_range(start, (height - 1) * pitch + width * texture->element_bytes, false));
    texture->levels[texture->level_count++] =
        (struct texture_image){pointer_of(start), {(int)width, (int)height, 1}, pitch, 0};
    return CUDA_SUCCESS;
}

static CUresult attach(struct texture *texture, const CUDA_RESOURCE_DESC *resource)
{
    REQUIRE(resource && resource->flags == 0);
    texture->resource = *resource;
    switch (resource->resType) {
    case CU_RESOURCE_TYPE_ARRAY:
        return add_array(texture, resource->res.array.hArray);
    case CU_RESOURCE_TYPE_MIPMAPPED_ARRAY: {
        CUmipmappedArray mipmap = resource->res.mipmap.hMipmappedArray;
        if (!object_is(mipmap, OBJECT_MIPMAP))
            return CUDA_ERROR_INVALID_HANDLE;
        for (unsigned i = 0; i < mipmap->level_count; i++)
            TRY(add_array(texture, mipmap->levels[i]));
        return CUDA_SUCCESS;
    }
    case CU_RESOURCE_TYPE_LINEAR: {
        TRY(set_format(texture, resource->res.linear.format, resource->res.linear.numChannels));
        size_t width = resource->res.linear.sizeInBytes / texture->element_bytes;
        REQUIRE(width <= DEVICE_MAX_LINEAR_WIDTH);
        return add_rows(texture, resource->res.linear.devPtr, width, 1, 0);
    }
    case CU_RESOURCE_TYPE_PITCH2D: {
        size_t width = resource->res.pitch2D.width, height = resource->res.pitch2D.height;
        size_t pitch = resource->res.pitch2D.pitchInBytes;
        TRY(set_format(texture, resource->res.pitch2D.format, resource->res.pitch2D.numChannels));
        REQUIRE(width <= DEVICE_MAX_WIDTH && height <= DEVICE_MAX_HEIGHT && pitch <= DEVICE_MAX_TEXTURE_PITCH);
        REQUIRE(pitch % DEVICE_TEXTURE_PITCH_ALIGNMENT == 0 && pitch >= width * texture->element_bytes);
        return add_rows(texture, resource->res.pitch2D.devPtr, width, height, pitch);
    }
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

static void texture_destroy(void *self)
{
    struct texture *texture = self;
    textures[texture->handle] = NULL;
    if (texture->handle < lowest_free)
        lowest_free = (uint32_t)texture->handle;
    object_unregister(&texture->object);
    free(texture);
}

/* Gives a copy of `model` a handle. Handles are taken in rotation, so that a destroyed one is reused as late as
 * possible. */
static CUresult publish(CUcontext context, const struct texture *model, unsigned long long *handle)
{
    for (; lowest_free < MAX_HANDLES; lowest_free++) {
        if (textures[lowest_free])
            continue;
        struct texture *texture = malloc(sizeof *texture);
        if (!texture)
            break;
        *texture = *model;
        *handle = texture->handle = lowest_free;
        texture->context = context;
        context_adopt(context, &texture->object, OBJECT_TEXTURE, texture_destroy);
        textures[lowest_free] = texture;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuTexObjectCreate(CUtexObject *handle, const CUDA_RESOURCE_DESC *resource, const CUDA_TEXTURE_DESC *sampler,
                           const CUDA_RESOURCE_VIEW_DESC *view)
{
    CONTEXT_ENTER();
    REQUIRE(handle && sampler);
    REQUIRE(sampler->filterMode <= CU_TR_FILTER_MODE_LINEAR && sampler->mipmapFilterMode <= CU_TR_FILTER_MODE_LINEAR);
    for (int i = 0; i < 3; i++)
        REQUIRE(sampler->addressMode[i] <= CU_TR_ADDRESS_MODE_BORDER);
    if (view || (sampler->flags & (CU_TRSF_SRGB | CU_TRSF_SEAMLESS_CUBEMAP)))
        return CUDA_ERROR_NOT_SUPPORTED;
    struct texture texture = {.sampler = *sampler};
    TRY(attach(&texture, resource));
    return publish(context, &texture, handle);
}

CUresult cuSurfObjectCreate(CUsurfObject *handle, const CUDA_RESOURCE_DESC *resource)
{
    CONTEXT_ENTER();
    REQUIRE(handle && resource && resource->resType == CU_RESOURCE_TYPE_ARRAY);
    struct texture surface = {.is_surface = true};
    TRY(attach(&surface, resource));
    return publish(context, &surface, handle);
}

static CUresult find_live(uint64_t handle, bool is_surface, struct texture **texture)
{
    *texture = find(handle, is_surface);
    REQUIRE(object_is(*texture, OBJECT_TEXTURE));
    return CUDA_SUCCESS;
}

struct deferred_destroy {
    struct work work;
    struct texture *texture;
};

static void fini_deferred_destroy(struct work *work)
{
    struct texture *texture = ((struct deferred_destroy *)work)->texture;
    if (texture)
        texture_destroy(texture);
}

/* Programs destroy an object right after queueing the launch that uses it. So the handle becomes invalid for API calls
 * at once, but kernels can use it until the work submitted so far has finished. */
static CUresult destroy_after_pending_work(uint64_t handle, bool is_surface)
{
    static const struct work_class class = {.fini = fini_deferred_destroy};
    CONTEXT_ENTER();
    if (!handle)
        return CUDA_SUCCESS;
    struct texture *texture;
    TRY(find_live(handle, is_surface, &texture));
    struct task *all = NULL, *keep_alive = NULL;
    struct deferred_destroy *deferred = work_create(sizeof *deferred, &class, CU_GRAPH_NODE_TYPE_EMPTY);
    if (!deferred)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (streams_join(texture->context, false, &all) == CUDA_SUCCESS)
        keep_alive = task_submit(NULL, &deferred->work, &all, 1);
    if (keep_alive) {
        object_unregister(&texture->object);
        deferred->texture = texture;
    }
    CUresult result = keep_alive ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    task_release(all);
    task_release(keep_alive);
    work_release(&deferred->work);
    return result;
}

CUresult cuTexObjectDestroy(CUtexObject handle)
{
    return destroy_after_pending_work(handle, false);
}

CUresult cuSurfObjectDestroy(CUsurfObject handle)
{
    return destroy_after_pending_work(handle, true);
}

static CUresult describe(uint64_t handle, bool is_surface, CUDA_RESOURCE_DESC *resource, CUDA_TEXTURE_DESC *sampler)
{
    CONTEXT_ENTER();
    REQUIRE(resource || sampler);
    struct texture *texture;
    TRY(find_live(handle, is_surface, &texture));
    if (resource)
        *resource = texture->resource;
    else
        *sampler = texture->sampler;
    return CUDA_SUCCESS;
}

CUresult cuTexObjectGetResourceDesc(CUDA_RESOURCE_DESC *resource, CUtexObject handle)
{
    return describe(handle, false, resource, NULL);
}

CUresult cuTexObjectGetTextureDesc(CUDA_TEXTURE_DESC *sampler, CUtexObject handle)
{
    return describe(handle, false, NULL, sampler);
}

CUresult cuSurfObjectGetResourceDesc(CUDA_RESOURCE_DESC *resource, CUsurfObject handle)
{
    return describe(handle, true, resource, NULL);
}

CUresult cuDeviceGetTexture1DLinearMaxWidth(size_t *width, CUarray_format format, unsigned channels, CUdevice device)
{
    DRIVER_ENTER();
    TRY(device_check(device));
    REQUIRE(width && array_element_bytes(format, channels));
    *width = DEVICE_MAX_LINEAR_WIDTH;
    return CUDA_SUCCESS;
}
