/* Modules, libraries, and the functions and kernels in them. */
#pragma once

#include "cpu/core/context.h"
#include "ptx/program.h"

/* A loaded image. Modules, libraries and launches hold references, so graphs may outlive the module. */
struct code {
    unsigned references;
    struct ptx_program *program;
};

/* What the program can change about a function, or about a kernel in every context. */
struct function_settings {
    int max_dynamic_shared; /* -1 for the default */
    int carveout;
};

struct CUfunc_st {
    struct object object;
    CUmodule module;
    CUkernel origin; /* the library's kernel that this stands for, or null */
    struct ptx_kernel *kernel;
    struct function_settings settings; /* -1 defers to `origin` */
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

struct CUkern_st {
    struct object object;
    CUlibrary library;
    size_t index;
    struct ptx_kernel *kernel; /* for its description; the function of each context has the one to run */
    struct function_settings settings;
};

/* jit.c: where the caller wants the compiler's messages. */
struct jit_options {
    unsigned count;
    CUjit_option *keys;
    void **values;
};

CUresult jit_check(const struct jit_options *options);

/* Fills in the outputs among the options, logs a failure, and returns `result`. Needs no lock. */
CUresult jit_report(const struct jit_options *options, uint64_t start_ns, CUresult result,
                    const struct ptx_error *error);

/* Returns the file's bytes and a NUL, from malloc. Needs no lock. */
CUresult image_read(const char *path, char **image, size_t *size);

/* module.c. code_load needs no lock. */
CUresult code_load(const void *image, const struct jit_options *options, struct code **code);
void code_release(struct code *code);

/* Takes a reference of its own to `code`. */
CUresult module_create(CUcontext context, struct code *code, CUmodule *module);
void module_destroy(void *self);
CUresult code_find_variable(const struct code *code, const char *name, bool managed_only, CUdeviceptr *address,
                            size_t *size);

/* Puts the image's variables on the map of memory, where they stay until its last reference goes. */
CUresult code_add_regions(struct code *code);

/* library.c */
CUresult library_module(CUlibrary library, CUcontext context, CUmodule *module);
void library_forget(CUlibrary library, CUmodule module);

/* function.c: takes a function, or a kernel, which is then loaded in `context` or else in the current one. */
CUresult function_get(void *handle, CUcontext context, CUfunction *function);
unsigned function_max_dynamic_shared(CUfunction function);
unsigned function_blocks_per_core(CUfunction function, size_t threads, size_t dynamic_shared);

/* Compiles it if need be, without the lock, and fails if it was unloaded meanwhile. */
CUresult function_prepare(CUfunction function);
