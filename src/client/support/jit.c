#include "client/support/jit.h"

#include "base/log.h"

#include <stdlib.h>
#include <sys/param.h>

static bool names_symbols(CUjit_option option)
{
    return option == CU_JIT_GLOBAL_SYMBOL_COUNT || option == CU_JIT_REFERENCED_KERNEL_COUNT ||
           option == CU_JIT_REFERENCED_VARIABLE_COUNT;
}

CUresult jit_create(const struct jit_options *options, yd_jit **out)
{
    *out = NULL;
    if (!options->count)
        return CUDA_SUCCESS;
    if (options->count > YD_JIT_OPTIONS || !options->options || !options->values)
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < options->count; i++) {
        if (names_symbols(options->options[i]) && (unsigned)(uintptr_t)options->values[i]) {
            log_warn("JIT option %d is not supported: it lists symbols of the host program.", options->options[i]);
            return CUDA_ERROR_NOT_SUPPORTED;
        }
    }
    yd_jit *jit = *out = calloc(1, sizeof *jit);
    if (!jit)
        return CUDA_ERROR_OUT_OF_MEMORY;
    jit->count = options->count;
    memcpy(jit->options, options->options, jit->count * sizeof *jit->options);
    memcpy(jit->values, options->values, jit->count * sizeof *jit->values);
    return CUDA_SUCCESS;
}

/* The worker kept the log within the size that the program gave. */
static void report_log(const char *log, char *buffer)
{
    size_t length = strnlen(log, YD_JIT_LOG - 1);
    if (buffer && length) {
        memcpy(buffer, log, length);
        buffer[length] = '\0';
    }
}

static bool has_room(const struct jit_options *options, CUjit_option size)
{
    for (unsigned i = 0; i < options->count; i++)
        if (options->options[i] == size && (unsigned)(uintptr_t)options->values[i])
            return true;
    return false;
}

void jit_report(const yd_jit *jit, const struct jit_options *options)
{
    unsigned count = jit ? MIN(jit->count, options->count) : 0;
    for (unsigned i = 0; i < count; i++) {
        CUjit_option option = options->options[i];
        if (option != CU_JIT_INFO_LOG_BUFFER && option != CU_JIT_ERROR_LOG_BUFFER)
            continue;
        /* Each log's size is the option that follows it. */
        if (options->values[i] && has_room(options, option + 1))
            *(char *)options->values[i] = '\0';
        report_log(option == CU_JIT_INFO_LOG_BUFFER ? jit->info_log : jit->error_log, options->values[i]);
    }
    for (unsigned i = 0; i < count; i++) {
        CUjit_option option = options->options[i];
        bool is_pointer = option == CU_JIT_INFO_LOG_BUFFER || option == CU_JIT_ERROR_LOG_BUFFER;
        if (!is_pointer && (uint64_t)options->values[i] != jit->values[i])
            options->values[i] = (void *)jit->values[i];
    }
}
