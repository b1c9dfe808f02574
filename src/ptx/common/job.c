#include "ptx/common/job.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 64 * 1024 };

struct chunk {
    struct chunk *next;
    uint64_t bytes[];
};

struct job {
    struct chunk *chunks;
    char *free;
    size_t left;
    jmp_buf failed;
    CUresult result;
    struct ptx_error *error;
};

static void attempt(struct job *job, void (*work)(struct job *job, void *user), void *user)
{
    if (!setjmp(job->failed))
        work(job, user);
}

CUresult job_run(void (*work)(struct job *job, void *user), void *user, struct ptx_error *error, struct job **keep)
{
    struct job *job = calloc(1, sizeof *job);
    if (!job)
        return ptx_error_set(error, CUDA_ERROR_OUT_OF_MEMORY, "out of memory while translating PTX");
    job->error = error;
    attempt(job, work, user);
    CUresult result = job->result;
    if (keep && result == CUDA_SUCCESS)
        *keep = job;
    else
        job_destroy(job);
    return result;
}

void job_destroy(struct job *job)
{
    while (job->chunks) {
        struct chunk *next = job->chunks->next;
        free(job->chunks);
        job->chunks = next;
    }
    free(job);
}

void job_fail(struct job *job, CUresult result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    ptx_error_vformat(job->error, format, arguments);
    va_end(arguments);
    job->result = result;
    longjmp(job->failed, 1);
}

void job_fail_at(struct job *job, const char *source, const char *at, const char *format, ...)
{
    size_t line = 1;
    const char *line_start = source;
    for (const char *c = source; c < at; c++) {
        if (*c == '\n') {
            line++;
            line_start = c + 1;
        }
    }
    struct ptx_error cause;
    va_list arguments;
    va_start(arguments, format);
    ptx_error_vformat(&cause, format, arguments);
    va_end(arguments);
    job_fail(job, CUDA_ERROR_INVALID_PTX, "PTX line %zu, column %td: %s", line, at - line_start + 1, cause.text);
}

static void *add_chunk(struct job *job, size_t size)
{
    struct chunk *chunk = calloc(1, sizeof *chunk + size);
    if (!chunk)
        job_fail(job, CUDA_ERROR_OUT_OF_MEMORY, "out of memory while translating PTX");
    chunk->next = job->chunks;
    job->chunks = chunk;
    return chunk->bytes;
}

void *job_alloc(struct job *job, size_t size)
{
    size = round_up_to(size ? size : 1, sizeof(uint64_t));
    if (size > CHUNK_BYTES / 4)
        return add_chunk(job, size);
    if (size > job->left) {
        job->free = add_chunk(job, CHUNK_BYTES);
        job->left = CHUNK_BYTES;
    }
    void *memory = job->free;
    job->free += size;
    job->left -= size;
    return memory;
}

char *job_string(struct job *job, const char *start, size_t length)
{
    return memcpy(job_alloc(job, length + 1), start, length);
}

char *job_vformat(struct job *job, const char *format, va_list arguments)
{
    char small[256];
    va_list copy;
    va_copy(copy, arguments);
    size_t length = (size_t)vsnprintf(small, sizeof small, format, copy);
    va_end(copy);
    if (length < sizeof small)
        return job_string(job, small, length);
    char *large = job_alloc(job, length + 1);
    (void)vsnprintf(large, length + 1, format, arguments);
    return large;
}

char *job_format(struct job *job, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *string = job_vformat(job, format, arguments);
    va_end(arguments);
    return string;
}

void job_append(struct job *job, struct job_text *text, const char *bytes, size_t length)
{
    if (text->length + length >= text->capacity) {
        text->capacity = text->length * 2 + length + 64;
        char *larger = job_alloc(job, text->capacity);
        text->bytes = text->length ? memcpy(larger, text->bytes, text->length) : larger;
    }
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
}

void job_print(struct job *job, struct job_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *string = job_vformat(job, format, arguments);
    va_end(arguments);
    job_append(job, text, string, strlen(string));
}
