/* The linker. It keeps copies of its inputs, and joins their PTX at cuLinkComplete. */
#include "cpu/core/context.h"
#include "cpu/module/jit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CUlinkState_st {
    struct object object;
    struct jit_options options; /* CUDA requires the caller's arrays to outlive the linker */
    struct pointers inputs;
    void *output;
};

static void linker_destroy(void *self)
{
    CUlinkState linker = self;
    for (size_t i = 0; i < linker->inputs.count; i++)
        free(linker->inputs.items[i]);
    pointers_clear(&linker->inputs);
    free(linker->output);
    object_unregister(&linker->object);
    free(linker);
}

CUresult cuLinkCreate(unsigned count, CUjit_option *keys, void **values, CUlinkState *out)
{
    CONTEXT_ENTER();
    REQUIRE(out);
    struct jit_options options = {count, keys, values};
    TRY(jit_check(&options));
    CUlinkState linker = calloc(1, sizeof *linker);
    if (!linker)
        return CUDA_ERROR_OUT_OF_MEMORY;
    linker->options = options;
    context_adopt(context, &linker->object, OBJECT_LINKER, linker_destroy);
    *out = linker;
    return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState linker, CUjitInputType type, void *data, size_t size, const char *name,
                       unsigned count, CUjit_option *keys, void **values)
{
    DRIVER_ENTER();
    if (!object_is(linker, OBJECT_LINKER))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(data && size && type < CU_JIT_NUM_INPUT_TYPES);
    TRY(jit_check(&(struct jit_options){count, keys, values}));
    if (type != CU_JIT_INPUT_PTX && type != CU_JIT_INPUT_FATBINARY) {
        struct ptx_error error;
        snprintf(error.text, sizeof error.text,
                 "the CPU device cannot link \"%.200s\": it takes only PTX and fat binaries. Use a real GPU.",
                 name ? name : "an input");
        return jit_report(&linker->options, driver_now_ns(), CUDA_ERROR_NO_BINARY_FOR_GPU, &error);
    }
    char *copy = calloc(size + 1, 1);
    if (!copy || pointers_append(&linker->inputs, copy) != CUDA_SUCCESS) {
        free(copy);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    memcpy(copy, data, size);
    return CUDA_SUCCESS;
}

CUresult cuLinkAddFile(CUlinkState linker, CUjitInputType type, const char *path, unsigned count, CUjit_option *keys,
                       void **values)
{
    char *image;
    size_t size;
    TRY(image_read(path, &image, &size));
    CUresult result = cuLinkAddData(linker, type, image, size, path, count, keys, values);
    free(image);
    return result;
}

CUresult cuLinkComplete(CUlinkState linker, void **image, size_t *size)
{
    DRIVER_ENTER();
    if (!object_is(linker, OBJECT_LINKER))
        return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(image && linker->inputs.count);
    uint64_t start = driver_now_ns();
    struct ptx_error error;
    void *output;
    size_t bytes;
    CUresult result =
        ptx_link((const void *const *)linker->inputs.items, linker->inputs.count, &error, &output, &bytes);
    TRY(jit_report(&linker->options, start, result, &error));
    free(linker->output);
    *image = linker->output = output;
    if (size)
        *size = bytes;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState linker)
{
    DRIVER_ENTER();
    if (!object_is(linker, OBJECT_LINKER))
        return CUDA_ERROR_INVALID_HANDLE;
    linker_destroy(linker);
    return CUDA_SUCCESS;
}
