#include "worker/move/contents.h"

#include "wire/frame.h"
#include "worker/core/context.h"
#include "worker/core/device.h"
#include "worker/core/driver.h"
#include "worker/journal/recorder.h"
#include "worker/journal/resources.h"
#include "worker/move/digest.h"
#include "worker/move/symbols.h"

#include <stdlib.h>
#include <sys/param.h>

static const char OUT_OF_MEMORY[] = "a worker ran out of host memory";
static const char NO_CONTEXT[] = "it has device memory but no context";
static const char CLOSED_MAPPING[] = "it has virtual memory that is not mapped whole, for reading and writing";

/* ---- Allocations */

/* The context with that serial, or else the first on one of those devices. */
static const struct object *find_context(uint64_t serial, uint64_t devices)
{
    const struct object *found = NULL;
    uint32_t cursor = 0;
    for (const struct object *context; (context = object_next_context(&cursor));) {
        if (context->serial == serial)
            return context;
        CUdevice device = found ? -1 : context_device((CUcontext)context->raw);
        found = device >= 0 && devices >> device & 1 ? context : found;
    }
    return found;
}

static CUmemAccessDesc access_for(CUdevice device)
{
    return (CUmemAccessDesc){{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

/* 0 if any device may only read. */
static uint64_t find_writers(uint64_t address)
{
    uint64_t writers = 0;
    for (CUdevice device = 0; device < device_count(); device++) {
        const CUmemAccessDesc wanted = access_for(device);
        unsigned long long flags = 0;
        driver.cuMemGetAccess(&flags, &wanted.location, address);
        if (flags == CU_MEM_ACCESS_FLAGS_PROT_READ)
            return 0;
        writers |= (uint64_t)(flags != 0) << device;
    }
    return writers;
}

void contents_open_mapping(const struct extent *extent)
{
    uint64_t lacking = extent->access ? extent->access & ~find_writers(extent->address) : 0;
    for (CUdevice device = 0; device < device_count(); device++) {
        const CUmemAccessDesc access = access_for(device);
        if (lacking >> device & 1)
            driver.cuMemSetAccess(extent->address, extent->size, &access, 1);
    }
}

/* A kernel that could not reach the memory would end the context, so only what is sure to be within reach is digested.
 * A pool may lie on another device or the host, and a mirror in pageable memory. Managed memory's mirror is the
 * allocation itself. */
static const char *list_resource(const struct resource *resource, struct buffer *extents)
{
    enum resource_kind kind = resource->kind;
    if (kind == RESOURCE_MIRROR && (resource->detail == MIRROR_MANAGED || resource->detail == MIRROR_PAGED))
        return NULL;
    struct extent extent = {resource->span.start, resource->span.size, 0, 0, 0};
    if (kind == RESOURCE_MAPPING && !(extent.access = find_writers(extent.address)))
        return CLOSED_MAPPING;
    const struct object *context = kind == RESOURCE_MAPPING ? find_context(0, extent.access)
                                   : kind == RESOURCE_CHUNK ? find_context(0, 1)
                                                            : find_context(resource->context, UINT64_MAX);
    if (!context)
        return NO_CONTEXT;
    extent.context = context->entry.handle;
    if (kind == RESOURCE_CHUNK || kind == RESOURCE_MAPPING || context->serial == resource->context)
        extent.digested =
            kind == RESOURCE_POOLED || kind == RESOURCE_MIRROR ? 0 : round_down(extent.size, DIGEST_BLOCK);
    buffer_append(extents, &extent, sizeof extent);
    return NULL;
}

static bool is_every_allocation_mapped(const struct resource *resources, size_t count)
{
    struct map mapped = {0};
    for (size_t i = 0; i < count; i++)
        if (resources[i].kind == RESOURCE_MAPPING)
            map_put(&mapped, resources[i].detail, true);
    const struct object *object;
    for (uint32_t cursor = 0; (object = handle_next(&objects, &cursor));)
        if (object_kind(object) == KIND_ALLOCATION && !map_get(&mapped, object->serial))
            break;
    map_fini(&mapped);
    return !object;
}

static const char *list_resources(struct buffer *extents)
{
    struct buffer list = {0};
    recorder_list_memory(&list);
    const struct resource *resources = (const struct resource *)list.bytes;
    size_t count = list.size / sizeof *resources;
    const char *obstacle = list.failed                                    ? OUT_OF_MEMORY
                           : is_every_allocation_mapped(resources, count) ? NULL
                                                                          : CLOSED_MAPPING;
    for (size_t i = 0; !obstacle && i < count; i++)
        obstacle = list_resource(&resources[i], extents);
    free(list.bytes);
    return obstacle;
}

/* ---- Variables */

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* A fat binary has most names several times. */
static void keep_distinct(const struct buffer *names, struct buffer *out)
{
    struct buffer list = {0};
    for (const char *name = (const char *)names->bytes, *end = name + names->size; name < end; name += strlen(name) + 1)
        buffer_append(&list, &name, sizeof name);
    char **sorted = (char **)list.bytes;
    size_t count = list.size / sizeof *sorted;
    qsort(sorted, count, sizeof *sorted, compare_names);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || strcmp(sorted[i - 1], sorted[i]) != 0)
            buffer_append(out, sorted[i], strlen(sorted[i]) + 1);
    out->failed |= list.failed;
    free(list.bytes);
}

/* Units that were linked ahead are also a part of the image itself, but the CPU device runs their own PTX. */
const char *contents_prepare(struct image *image)
{
    if (image->is_listed)
        return image->obstacle;
    struct buffer names = {0};
    for (CUdevice device = 0, listed = 0; device < device_count(); device++) {
        int major = 0;
        driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
        for (const void **part = image->parts; major != listed && *part && !image->obstacle; part++)
            image->obstacle = symbols_list(*part, image_part_size(*part), driver_pause_kernels ? 0 : major, &names);
        listed = major;
    }
    if (names.size && !image->obstacle)
        keep_distinct(&names, &image->variables);
    free(names.bytes);
    image->is_listed = true;
    return image->obstacle = image->variables.failed ? OUT_OF_MEMORY : image->obstacle;
}

static CUresult find_variable(const struct object *code, const char *name, CUdeviceptr *address, size_t *size)
{
    if (object_kind(code) == KIND_MODULE)
        return driver.cuModuleGetGlobal_v2(address, size, (CUmodule)code->raw, name);
    CUresult result = driver.cuLibraryGetGlobal(address, size, (CUlibrary)code->raw, name);
    return result == CUDA_ERROR_NOT_FOUND ? driver.cuLibraryGetManaged(address, size, (CUlibrary)code->raw, name)
                                          : result;
}

/* A name that the driver does not know belongs to code that it has not chosen, or to a variable that the compiler has
 * removed. A library with no code for the device has no variables there. */
static const char *list_variables(const struct object *code, const struct object *context, struct buffer *extents)
{
    struct image *image = ((struct loaded_code *)code->attachment)->image;
    const char *obstacle = contents_prepare(image);
    context_enter((CUcontext)context->raw);
    for (size_t at = 0; !obstacle && at < image->variables.size;
         at += strlen((char *)image->variables.bytes + at) + 1) {
        CUdeviceptr address = 0;
        size_t size = 0;
        driver_probing = true;
        CUresult result = find_variable(code, (char *)image->variables.bytes + at, &address, &size);
        driver_probing = false;
        if (!result && size)
            buffer_append(extents, &(struct extent){address, size, context->entry.handle, 0, 0}, sizeof(struct extent));
        else if (result && result != CUDA_ERROR_NOT_FOUND && result != CUDA_ERROR_NO_BINARY_FOR_GPU)
            obstacle = "the driver does not say where its variables lie";
    }
    return obstacle;
}

static const char *list_code(const struct object *context, struct buffer *extents)
{
    const char *obstacle = NULL;
    uint32_t cursor = 0;
    for (const struct object *code; !obstacle && (code = handle_next(&objects, &cursor));)
        if (code->attachment && (object_kind(code) == KIND_LIBRARY ||
                                 (object_kind(code) == KIND_MODULE && code->context == (CUcontext)context->raw)))
            obstacle = list_variables(code, context, extents);
    return obstacle;
}

const char *contents_list(struct buffer *extents)
{
    const char *obstacle = list_resources(extents);
    uint32_t cursor = 0;
    for (const struct object *context; !obstacle && (context = object_next_context(&cursor));)
        obstacle = list_code(context, extents);
    return extents->failed ? OUT_OF_MEMORY : obstacle;
}

/* ---- Arrays */

static size_t channel_size(CUarray_format format)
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

static bool list_level(CUcontext context, CUarray array, struct buffer *levels)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {0};
    if (driver.cuArray3DGetDescriptor_v2(&shape, array) || !channel_size(shape.Format) ||
        shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return false;
    const struct array_level level = {context, array, shape.Width * shape.NumChannels * channel_size(shape.Format),
                                      MAX(shape.Height, 1), MAX(shape.Depth, 1)};
    buffer_append(levels, &level, sizeof level);
    return true;
}

static bool list_mipmap(const struct object *mipmap, struct buffer *levels)
{
    bool is_listed = true;
    CUarray array;
    driver_probing = true;
    for (unsigned i = 0; is_listed && !driver.cuMipmappedArrayGetLevel(&array, (CUmipmappedArray)mipmap->raw, i); i++)
        is_listed = list_level(mipmap->context, array, levels);
    driver_probing = false;
    return is_listed;
}

const char *contents_list_arrays(struct buffer *levels)
{
    uint32_t cursor = 0;
    for (const struct object *object; (object = handle_next(&objects, &cursor));) {
        enum handle_kind kind = object_kind(object);
        if (kind != KIND_MIPMAP && (kind != KIND_ARRAY || object->owner))
            continue;
        context_enter(object->context);
        if (!(kind == KIND_MIPMAP ? list_mipmap(object, levels)
                                  : list_level(object->context, (CUarray)object->raw, levels)))
            return "it has a sparse array, or one with a packed or compressed format";
    }
    return levels->failed ? OUT_OF_MEMORY : NULL;
}

CUresult contents_copy_array(const struct array_level *level, void *bytes, bool to_array)
{
    CUDA_MEMCPY3D copy = {
        .srcMemoryType = to_array ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_ARRAY,
        .dstMemoryType = to_array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_HOST,
        .srcHost = bytes,
        .dstHost = bytes,
        .srcArray = level->array,
        .dstArray = level->array,
        .srcPitch = level->row_bytes,
        .dstPitch = level->row_bytes,
        .srcHeight = level->rows,
        .dstHeight = level->rows,
        .WidthInBytes = level->row_bytes,
        .Height = level->rows,
        .Depth = level->depth,
    };
    context_enter(level->context);
    CUresult result = driver.cuMemcpy3DAsync_v2(&copy, NULL);
    return result ? result : driver.cuStreamSynchronize(NULL);
}
