/* Texture sampling and surface access. Addressing and filtering follow "Texture Fetching" in the CUDA Programming
 * Guide. Kernels call these without the lock. */
#pragma once

#include "cpu/memory/array.h"
#include "ptx/device/texture.h"

/* The memory of an array, of one mipmap level or of a linear resource. */
struct texture_image {
    char *start;
    int size[3]; /* in elements; layers and cube faces count as depth */
    size_t row_stride, slice_stride;
};

/* A texture or surface object. It never changes once it has a handle, so kernels read it without the lock. */
struct texture {
    struct object object;
    CUcontext context;
    uint32_t handle;
    bool is_surface;
    CUDA_RESOURCE_DESC resource;
    CUDA_TEXTURE_DESC sampler;
    CUarray_format format;
    unsigned channels, element_bytes, level_count;
    struct texture_image levels[MAX_LEVELS];
};

/* Samples, fetches or gathers, and leaves the result in `access->value`. */
void sampler_read(const struct texture *texture, struct texture_access *access);

/* Loads into, or stores from, `access->value`. On failure `*cause` says what the kernel did wrong. */
CUresult surface_access(const struct texture *surface, struct texture_access *access, const char **cause);
