/* A job is one use of the parser or the translator. It has an arena that is freed all at once, and its first error ends
 * it by a long jump back to job_run. So code that runs in a job checks no results and frees nothing. */
#pragma once

#include "ptx/common/error.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct job;

/* Runs `work` with a new job and returns its first error. The arena is freed, unless `keep` is given and the work
 * succeeded: then it lives until job_destroy. */
CUresult job_run(void (*work)(struct job *job, void *user), void *user, struct ptx_error *error, struct job **keep);
void job_destroy(struct job *job);

/* Zeroed memory that lives as long as the job. Running out fails the job. */
void *job_alloc(struct job *job, size_t size);
char *job_string(struct job *job, const char *start, size_t length);
char *job_format(struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *job_vformat(struct job *job, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));

_Noreturn void job_fail(struct job *job, CUresult result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fails with CUDA_ERROR_INVALID_PTX and the line and column of `at` within `source`. */
_Noreturn void job_fail_at(struct job *job, const char *source, const char *at, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* A growing, NUL-ended string in a job's arena. Starts zeroed. */
struct job_text {
    char *bytes;
    size_t length, capacity;
};

void job_append(struct job *job, struct job_text *text, const char *bytes, size_t length);
void job_print(struct job *job, struct job_text *text, const char *format, ...) __attribute__((format(printf, 3, 4)));

static inline uint64_t round_up_to(uint64_t value, uint64_t alignment)
{
    return alignment ? (value + alignment - 1) / alignment * alignment : value;
}
