#include "client/support/file.h"

#include "wire/frame.h"

#include <stdio.h>

CUresult file_read(const char *path, struct buffer *contents)
{
    FILE *file = path ? fopen(path, "rbe") : NULL;
    if (!file)
        return path ? CUDA_ERROR_FILE_NOT_FOUND : CUDA_ERROR_INVALID_VALUE;
    char block[BUFSIZ];
    for (size_t got; contents->size <= FRAME_LIMIT && (got = fread(block, 1, sizeof block, file));)
        buffer_append(contents, block, got);
    CUresult result = feof(file) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
    fclose(file);
    buffer_append(contents, "", 1);
    if (contents->failed)
        return CUDA_ERROR_OUT_OF_MEMORY;
    contents->size--;
    return result;
}

CUresult file_write(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wbe");
    if (!file)
        return CUDA_ERROR_OPERATING_SYSTEM;
    bool written = fwrite(bytes, 1, size, file) == size;
    return fclose(file) == 0 && written ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}
