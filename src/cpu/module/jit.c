/* JIT options and their logs, and the linker. */
#include "cpu/module/module.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct CUlinkState_st {
    struct object object;
    struct jit_options options; /* CUDA requires the caller's arrays to outlive the linker */
    struct pointers inputs;
    void *output;
};

CUresult jit_check(const struct jit_options *options)
{
    REQUIRE(!options->count || (options->keys && options->values));
    for (unsigned i = 0; i < options->count; i++) {
        REQUIRE(options->keys[i] < CU_JIT_NUM_OPTIONS);
        if (options->keys[i] == CU_JIT_GLOBAL_SYMBOL_COUNT && options->values[i])
            return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

static void **find_option(const struct jit_options *options, CUjit_option key)
{
    for (unsigned i = 0; i < options->count; i++)
        if (options->keys[i] == key)
            return &options->values[i];
    return NULL;
}

/* The size option follows the buffer's in the enumeration. It comes back as the number of bytes filled. */
static bool write_log(const struct jit_options *options, CUjit_option key, const char *text)
{
    void **buffer = find_option(options, key), **size = find_option(options, key + 1);
    unsigned capacity = size ? (unsigned)address_of(*size) : 0;
    if (!buffer || !*buffer || !capacity)
        return false;
    snprintf(*buffer, capacity, "%s", text);
    *size = pointer_of(strlen(*buffer));
    return true;
}

CUresult jit_report(const struct jit_options *options, uint64_t start_ns, CUresult result,
                    const struct ptx_error *error)
{
    write_log(options, CU_JIT_INFO_LOG_BUFFER, "");
    bool delivered = write_log(options, CU_JIT_ERROR_LOG_BUFFER, result ? error->text : "");
    /* Few programs show the log, and a missing binary is rarely theirs to explain. */
    if (result && (!delivered || result == CUDA_ERROR_NO_BINARY_FOR_GPU))
        driver_tell(error->text);
    void **wall_time = find_option(options, CU_JIT_WALL_TIME);
    float milliseconds = (float)(driver_now_ns() - start_ns) / 1e6F;
    if (wall_time)
        memcpy(wall_time, &milliseconds, sizeof milliseconds);
    return result;
}

CUresult image_read(const char *path, char **image, size_t *size)
{
    REQUIRE(path);
    FILE *file = fopen(path, "rbe");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    struct stat status;
    CUresult result = CUDA_ERROR_INVALID_IMAGE;
    if (fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode)) {
        *size = (size_t)status.st_size;
        *image = calloc(*size + 1, 1);
        if (!*image)
            result = CUDA_ERROR_OUT_OF_MEMORY;
        else if (fread(*image, 1, *size, file) != *size)
            free(*image);
        else
            result = CUDA_SUCCESS;
    }
    fclose(file);
    return result;
}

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
