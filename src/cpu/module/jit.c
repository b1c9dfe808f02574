#include "cpu/module/jit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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

/* Writes to the log whose buffer is option `key`; returns false if the caller gave none. The buffer's size is option
 * `key + 1`, which is set to the number of bytes written. */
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
    /* A missing binary is printed even when there is a log, because few programs show their log and the user needs the
     * advice. */
    if (result && (!delivered || result == CUDA_ERROR_NO_BINARY_FOR_GPU))
        driver_report(error->text);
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
