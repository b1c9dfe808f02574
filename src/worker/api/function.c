/* Functions and kernels. */
#include "base/map.h"
#include "generated/worker.h"
#include "worker/core/job.h"
#include "worker/core/parameters.h"

static CUresult describe(struct object *function, const char **name, const yd_parameter **layout, unsigned *count)
{
    struct layout *known;
    CUresult result = name && layout && count ? parameters_layout(function, &known) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    *layout = known->parameters;
    *count = known->count;
    result = object_kind(function) == KIND_KERNEL ? driver.cuKernelGetName(name, (CUkernel)function->raw)
                                                  : driver.cuFuncGetName(name, (CUfunction)function->raw);
    if (!result)
        known->name_hash = hash_bytes(0, *name, strlen(*name));
    return result;
}

CUresult worker_ydDescribeFunction(struct job *job, CUfunction function, const char **name, const yd_parameter **layout,
                                   unsigned *count)
{
    return describe(job->function, name, layout, count);
}

CUresult worker_ydGetKernel(struct job *job, CUkernel *kernel, CUlibrary library, const char *name,
                            const char **known_as, const yd_parameter **layout, unsigned *count)
{
    CUresult result = kernel && known_as ? driver.cuLibraryGetKernel(kernel, library, name) : CUDA_ERROR_INVALID_VALUE;
    if (!result && describe(object_for(KIND_KERNEL, (uint64_t)*kernel, &job->origin), known_as, layout, count))
        *known_as = NULL;
    return result;
}

/* The backlog orders a function's settings by its name. If the driver refuses, the function's own calls will say so. */
CUresult worker_ydMeetFunction(struct job *job, CUfunction function)
{
    const char *name;
    const yd_parameter *layout;
    unsigned count;
    (void)describe(job->function, &name, &layout, &count);
    return CUDA_SUCCESS;
}

/* A null `device` asks about a function, and not a kernel. */
static CUresult list_attributes(yd_function_attributes *attributes, void *subject, const CUdevice *device)
{
    if (!attributes)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = CUDA_SUCCESS;
    driver_probing = true;
    for (int i = 0; i < YD_FUNCTION_ATTRIBUTES; i++) {
        result = device ? driver.cuKernelGetAttribute(&attributes->values[i], i, subject, *device)
                        : driver.cuFuncGetAttribute(&attributes->values[i], i, subject);
        attributes->answered |= (uint32_t)(result == CUDA_SUCCESS) << i;
    }
    driver_probing = false;
    return attributes->answered ? CUDA_SUCCESS : result;
}

CUresult worker_ydFunctionAttributes(struct job *job, yd_function_attributes *attributes, CUfunction function)
{
    return list_attributes(attributes, function, NULL);
}

CUresult worker_ydKernelAttributes(struct job *job, yd_function_attributes *attributes, CUkernel kernel,
                                   CUdevice device)
{
    return list_attributes(attributes, kernel, &device);
}
