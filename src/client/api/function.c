/* Functions and kernels: their arguments, and questions about them. */
#include "client/rpc/function.h"
#include "client/api/launch.h"
#include "client/memory/pointer_scan.h"
#include "client/state/context.h"
#include "client/support/shortcut.h"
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

/* A kernel's function in a context has the kernel's name and arguments, and ends with it at the latest. */
CUresult client_cuKernelGetFunction(CUfunction *pFunc, CUkernel kernel)
{
    CUresult result = remote_cuKernelGetFunction(pFunc, kernel);
    const struct function *known = function_state(object_find(kernel, KIND_KERNEL));
    struct object *object = result || !pFunc ? NULL : object_find(*pFunc, KIND_FUNCTION);
    if (object && !function_state(object)->described && known && known->described && shortcut_enabled(SHORTCUT_CACHE) &&
        !remote_ydMeetFunction_with(OPTIONS(.mode = MODE_POST), *pFunc))
        function_note(object, known->name, known->layout, known->count);
    return result;
}

/* ---- Attributes. The runtime asks for sixteen in a row, so they are fetched and remembered together, under the same
 * settings as each would be alone. What the driver refuses is asked for alone, which gives its own error. */

static bool is_in_family(const int *value, CUfunction_attribute attribute)
{
    return value && (unsigned)attribute < YD_FUNCTION_ATTRIBUTES && shortcut_enabled(SHORTCUT_CACHE);
}

static bool pick(int *value, CUfunction_attribute attribute, const yd_function_attributes *all)
{
    bool answered = all->answered >> attribute & 1;
    if (answered)
        *value = all->values[attribute];
    return answered;
}

CUresult client_cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc)
{
    yd_function_attributes all;
    if (is_in_family(pi, attrib) && !remote_ydFunctionAttributes(&all, hfunc) && pick(pi, attrib, &all))
        return CUDA_SUCCESS;
    return remote_cuFuncGetAttribute(pi, attrib, hfunc);
}

CUresult client_cuKernelGetAttribute(int *pi, CUfunction_attribute attrib, CUkernel kernel, CUdevice dev)
{
    yd_function_attributes all;
    if (is_in_family(pi, attrib) && !remote_ydKernelAttributes(&all, kernel, dev) && pick(pi, attrib, &all))
        return CUDA_SUCCESS;
    return remote_cuKernelGetAttribute(pi, attrib, kernel, dev);
}
