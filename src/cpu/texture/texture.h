/* Texture and surface objects, and the reads and writes that kernels make through them. */
#pragma once

#include "cpu/memory/array.h"
#include "ptx/device/texture.h"

/* The memory of an array, of one mipmap level or of a linear resource. */
struct picture {
    char *start;
    int size[3]; /* in elements; layers and cube faces count as depth */
    size_t row_stride, slice_stride;
};

/* Never changes once it has a handle. */
struct texture {
    struct object object;
    CUcontext context;
    uint32_t handle;
    bool is_surface;
    CUDA_RESOURCE_DESC resource;
    CUDA_TEXTURE_DESC sampler;
    CUarray_format format;
    unsigned channels, element_bytes, level_count;
    struct picture levels[MAX_LEVELS];
};

/* None of these needs the lock. */

CUresult texture_perform(struct texture_access *access, const char **cause);

/* sampler.c */
void sampler_read(const struct texture *texture, struct texture_access *access);
CUresult surface_access(const struct texture *surface, struct texture_access *access, const char **cause);
