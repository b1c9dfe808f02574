/* CUDA arrays, stored as packed rows, and mipmapped arrays, which are an array for each level. */
#pragma once

#include "cpu/core/object.h"
#include "cpu/core/region.h"

enum { CUBE_FACES = 6, MAX_LEVELS = 18 };

struct CUarray_st {
    struct object object;
    CUDA_ARRAY3D_DESCRIPTOR descriptor;
    size_t element_bytes;
    size_t row_bytes, rows, slices; /* each at least 1 */
    struct region *region;
    bool is_level;
};

struct CUmipmappedArray_st {
    struct object object;
    unsigned level_count;
    CUarray levels[MAX_LEVELS];
};

/* The size of one element. It is 0 for the compressed, planar and packed formats, which are not supported. */
size_t array_element_bytes(CUarray_format format, unsigned channels);
