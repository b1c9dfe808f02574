#include "worker/code/jit.h"

#include <stdlib.h>
#include <sys/param.h>

static bool is_about_symbols(CUjit_option option)
{
    return (option >= CU_JIT_GLOBAL_SYMBOL_NAMES && option <= CU_JIT_GLOBAL_SYMBOL_COUNT) ||
           (option >= CU_JIT_REFERENCED_KERNEL_NAMES && option <= CU_JIT_REFERENCED_VARIABLE_COUNT);
}

static void *value_for(struct jit *jit, CUjit_option option, uint64_t value)
{
    switch (option) {
    case CU_JIT_INFO_LOG_BUFFER:
        return value ? jit->wire.info_log : NULL;
    case CU_JIT_ERROR_LOG_BUFFER:
        return value ? jit->wire.error_log : NULL;
    case CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES:
    case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES:
        return (void *)(uintptr_t)MIN((unsigned)value, YD_JIT_LOG);
    default:
        return is_about_symbols(option) ? NULL : (void *)value;
    }
}

CUresult jit_create(const yd_jit *wire, struct jit **out)
{
    *out = NULL;
    if (!wire || wire->count > YD_JIT_OPTIONS)
        return wire ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    struct jit *jit = *out = calloc(1, sizeof *jit);
    if (!jit)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(&jit->wire, wire, offsetof(yd_jit, info_log));
    for (unsigned i = 0; i < wire->count; i++)
        jit->values[i] = value_for(jit, wire->options[i], wire->values[i]);
    return CUDA_SUCCESS;
}

void jit_report(const struct jit *jit, yd_jit *wire)
{
    if (!jit || !wire)
        return;
    *wire = jit->wire;
    for (unsigned i = 0; i < wire->count; i++) {
        CUjit_option option = wire->options[i];
        if (option != CU_JIT_INFO_LOG_BUFFER && option != CU_JIT_ERROR_LOG_BUFFER && !is_about_symbols(option))
            wire->values[i] = (uint64_t)jit->values[i];
    }
}
