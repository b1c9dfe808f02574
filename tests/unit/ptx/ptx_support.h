/* What the translator's tests share. */
#pragma once

#include "ptx/program.h"
#include "ptx/run/heap.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define HEADER ".version 8.0\n.target sm_75\n.address_size 64\n"

/* A module whose kernel `k` has its one parameter in %rd0. The body starts on line 7 plus the lines of `before`. */
#define MODULE(before, body)                                                                                           \
    HEADER before ".visible .entry k(.param .u64 address) {\n"                                                         \
                  ".reg .b64 %rd<4>; .reg .b32 %r<4>; .reg .f32 %f<4>; .reg .pred %p<2>;\n"                            \
                  "ld.param.u64 %rd0, [address];\n" body "\n}\n"
#define KERNEL(body) MODULE("", body)

static char scratch_cache[] = "/tmp/yonder-test-XXXXXX";

/* Keeps the tests away from the user's cache, and makes them compile. */
static inline void open_scratch_cache(void)
{
    if (!mkdtemp(scratch_cache) || setenv("XDG_CACHE_HOME", scratch_cache, 1) != 0)
        abort();
}

static inline int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static inline void remove_scratch_cache(void)
{
    nftw(scratch_cache, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* NUL-ended and to be freed, or NULL. */
static inline char *read_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return NULL;
    long size = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    char *bytes = calloc(size + 1, 1);
    rewind(file);
    if (bytes && fread(bytes, 1, size, file) != (size_t)size)
        abort();
    (void)fclose(file);
    return bytes;
}

static inline void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" lacks \"%s\"", text, part);
}

/* Loads the image, runs its kernel `k` on `address` and unloads it. The launch is of one thread unless it says more. */
static inline CUresult run_image(const void *image, void *address, struct ptx_launch launch, struct ptx_error *error)
{
    struct ptx_program *program;
    CUresult result = ptx_program_load(image, error, &program);
    if (result != CUDA_SUCCESS)
        return result;
    for (size_t i = 0; i < 3; i++) {
        launch.grid[i] += !launch.grid[i];
        launch.block[i] += !launch.block[i];
    }
    struct heap heap = {0};
    launch.params = &address;
    launch.heap = &heap;
    struct ptx_kernel *kernel = ptx_program_find_kernel(program, "k");
    assert_non_null(kernel);
    result = ptx_kernel_run(kernel, &launch, error);
    ptx_program_destroy(program);
    heap_reset(&heap);
    return result;
}
