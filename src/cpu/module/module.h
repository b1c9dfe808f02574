/* Modules: code that is loaded into one context, with a function handle for each of its kernels. */
#pragma once

#include "cpu/core/object.h"
#include "cpu/module/code.h"

/* The attributes that a program can set on a function, or on a library's kernel for every context. */
struct function_settings {
    int max_dynamic_shared; /* -1 for the default */
    int carveout;
};

struct CUfunc_st {
    struct object object;
    CUmodule module;
    CUkernel origin; /* the library's kernel that this function was made from, or null */
    struct ptx_kernel *kernel;
    struct function_settings settings; /* a value of -1 means that the setting of `origin` applies */
    bool prepared;
};

struct CUmod_st {
    struct object object;
    CUcontext context;
    CUlibrary library; /* or null */
    struct code *code;
    size_t function_count;
    struct CUfunc_st functions[];
};

/* Takes a reference of its own to `code`. The context calls `destroy` if it ends first: pass module_destroy, or a
 * function that ends by calling it. */
CUresult module_create(CUcontext context, struct code *code, void (*destroy)(void *self), CUmodule *module);
void module_destroy(void *self);
