/* Functions and kernels: their arguments, and questions about them. */
#include "client/rpc/function.h"
#include "client/api/launch.h"
#include "client/memory/pointer_scan.h"
#include "client/state/context.h"
#include "generated/client.h"

#include <sys/param.h>

enum { LARGE_STRUCT = 256, ARGUMENT_LIMIT = 32764 };

static CUresult pack_buffer(void **extra, struct buffer *out)
{
    const void *bytes = NULL;
    const size_t *size = NULL;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            bytes = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    if (!bytes != !size || (size && *size > ARGUMENT_LIMIT))
        return CUDA_ERROR_INVALID_VALUE;
    buffer_append(out, bytes, size ? *size : 0);
    return CUDA_SUCCESS;
}

static CUresult pack_list(const struct function *function, void **parameters, struct buffer *out)
{
    uint8_t *bytes = buffer_extend(out, function->size);
    size_t end = 0;
    for (unsigned i = 0; bytes && i < function->count; i++) {
        const yd_parameter *parameter = &function->layout[i];
        if (!parameters || !parameters[i])
            return CUDA_ERROR_INVALID_VALUE;
        if (parameter->offset > end)
            memset(bytes + end, 0, parameter->offset - end);
        memcpy(bytes + parameter->offset, parameters[i], parameter->size);
        end = parameter->offset + parameter->size;
    }
    return CUDA_SUCCESS;
}

CUresult launch_pack_arguments(const struct function *function, void **parameters, void **extra, struct buffer *out)
{
    if (parameters && extra)
        return CUDA_ERROR_INVALID_VALUE;
    size_t start = out->size;
    CUresult result = extra ? pack_buffer(extra, out) : pack_list(function, parameters, out);
    if (result || out->failed)
        return result ? result : CUDA_ERROR_OUT_OF_MEMORY;
    if (!pointer_scan_is_needed())
        return CUDA_SUCCESS;
    size_t size = out->size - start;
    for (unsigned i = 0; i < function->count && function->layout[i].offset < size; i++) {
        const yd_parameter *parameter = &function->layout[i];
        pointer_scan(out->bytes + start + parameter->offset, MIN(parameter->size, size - parameter->offset),
                     parameter->size > LARGE_STRUCT ? MATCH_WEAK : MATCH_STRONG);
    }
    return CUDA_SUCCESS;
}

CUresult client_cuFuncGetName(const char **name, CUfunction hfunc)
{
    const struct function *function = function_find(hfunc);
    if (!function || !name)
        return name && hfunc ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
    *name = function->name;
    return CUDA_SUCCESS;
}

CUresult client_cuFuncGetParamInfo(CUfunction func, size_t paramIndex, size_t *paramOffset, size_t *paramSize)
{
    const struct context *context = context_current();
    if (context && context->fault && handle_kind((uint64_t)func) == KIND_FUNCTION)
        return context->fault;
    const struct function *function = function_find(func);
    if (!function || !paramOffset || paramIndex >= function->count)
        return function ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
    *paramOffset = function->layout[paramIndex].offset;
    if (paramSize)
        *paramSize = function->layout[paramIndex].size;
    return CUDA_SUCCESS;
}

CUresult client_cuFuncGetParamCount(CUfunction func, size_t *paramCount)
{
    const struct function *function = function_find(func);
    if (!function || !paramCount)
        return function ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
    *paramCount = function->count;
    return CUDA_SUCCESS;
}

CUresult client_cuKernelGetParamCount(CUkernel kernel, size_t *paramCount)
{
    return client_cuFuncGetParamCount((CUfunction)kernel, paramCount);
}

CUresult client_cuKernelGetName(const char **name, CUkernel hfunc)
{
    return client_cuFuncGetName(name, (CUfunction)hfunc);
}

CUresult client_cuKernelGetParamInfo(CUkernel kernel, size_t paramIndex, size_t *paramOffset, size_t *paramSize)
{
    return client_cuFuncGetParamInfo((CUfunction)kernel, paramIndex, paramOffset, paramSize);
}
