#include "worker/code/image.h"

#include <stdlib.h>

static CUresult unbundle(struct image *image)
{
    const uint8_t *at = image->bundle.bytes, *end = at + image->bundle.size;
    const struct bundle *bundle = (const void *)at;
    if (image->bundle.size < sizeof *bundle || !bundle->parts || bundle->parts > image->bundle.size / BUNDLE_ALIGNMENT)
        return CUDA_ERROR_INVALID_IMAGE;
    if (!(image->parts = calloc(bundle->parts + 1, sizeof *image->parts)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    at += sizeof *bundle;
    for (uint64_t i = 0; i < bundle->parts; i++) {
        const struct bundle_part *part = (const void *)at;
        if (end - at <= (ptrdiff_t)sizeof *part)
            return CUDA_ERROR_INVALID_IMAGE;
        at += sizeof *part;
        if (part->size >= (size_t)(end - at) || at[part->size])
            return CUDA_ERROR_INVALID_IMAGE;
        image->parts[i] = at;
        at += round_up(part->size + 1, BUNDLE_ALIGNMENT);
    }
    image->wrapper = (struct fatbin_wrapper){WRAPPER_MAGIC, bundle->wrapper_version, image->parts[0],
                                             bundle->wrapper_version == 2 ? image->parts + 1 : NULL};
    return CUDA_SUCCESS;
}

static void destroy(struct image *image)
{
    free(image->bundle.bytes);
    free(image->variables.bytes);
    free(image->parts);
    free(image);
}

CUresult image_create(struct buffer bundle, struct image **out)
{
    struct image *image = bundle.failed ? NULL : malloc(sizeof *image);
    if (!image) {
        free(bundle.bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *image = (struct image){.references = 1, .bundle = bundle};
    CUresult result = unbundle(image);
    if (result)
        destroy(image);
    else
        *out = image;
    return result;
}

struct image *image_retain(struct image *image)
{
    if (image)
        image->references++;
    return image;
}

void image_release(struct image *image)
{
    if (image && --image->references == 0)
        destroy(image);
}
