/* Libraries: images that belong to no context, and are loaded as a module into each context that uses them.
 *
 * The image is loaded once when the library is, because its kernels' descriptions and its managed variables must exist
 * without a context. That first copy then serves one context at a time, and any other context loads a copy of its
 * own. */
#pragma once

#include "cpu/module/module.h"

struct CUkern_st {
    struct object object;
    CUlibrary library;
    size_t index;
    struct ptx_kernel *kernel; /* only to describe it; what runs is the function in each context */
    struct function_settings settings;
};

/* The library's module in `context`, which is loaded on first use. */
CUresult library_module(CUlibrary library, CUcontext context, CUmodule *module);
