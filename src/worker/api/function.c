/* Functions and kernels. */
#include "base/map.h"
#include "generated/worker.h"
#include "worker/core/job.h"
#include "worker/core/parameters.h"

CUresult worker_ydDescribeFunction(struct job *job, CUfunction function, const char **name, const yd_parameter **layout,
                                   unsigned *count)
{
    struct layout *known;
    CUresult result = name && layout && count ? parameters_layout(job->function, &known) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    *layout = known->parameters;
    *count = known->count;
    result = object_kind(job->function) == KIND_KERNEL ? driver.cuKernelGetName(name, (CUkernel)function)
                                                       : driver.cuFuncGetName(name, function);
    if (!result)
        known->name_hash = hash_bytes(0, *name, strlen(*name));
    return result;
}
