/* The image of a module or library, which the driver and the journal both rely on. */
#pragma once

#include "wire/bundle.h"
#include "worker/core/object.h"

struct image {
    atomic_uint references;
    struct buffer bundle;
    const void **parts; /* ends with null */
    struct fatbin_wrapper wrapper;
    /* Only a move uses these; see move/symbols.h. */
    bool is_listed;
    const char *obstacle;
    struct buffer variables;
};

/* The attachment of a module or library that was loaded from an image. */
struct loaded_code {
    struct attachment attachment;
    struct image *image;
    struct jit *jit;
};

/* Takes over the bundle's bytes, even if it fails. */
CUresult image_create(struct buffer bundle, struct image **out);

/* Both accept null. */
struct image *image_retain(struct image *image);
void image_release(struct image *image);

/* What the driver's loaders take. */
static inline const void *image_code(const struct image *image)
{
    return image->wrapper.version ? &image->wrapper : image->parts[0];
}

static inline size_t image_part_size(const void *part)
{
    return ((const struct bundle_part *)part - 1)->size;
}
