#include "worker/addresses/loads.h"

/* cuLibraryGetKernel loads the library into the current context, if there is one. */
bool loads_need_plugs(const struct job *job)
{
    switch (job->frame.type) {
    case OP_cuCtxCreate_v4:
    case OP_ydLoadModule:
    case OP_ydLoadKernel:
    case OP_ydGetKernel:
    case OP_ydBindKernel:
    case OP_cuLibraryGetKernel:
    case OP_cuLibraryEnumerateKernels:
    case OP_cuKernelGetFunction:
    case OP_cuLibraryGetModule:
    case OP_cuLibraryGetGlobal:
    case OP_cuLibraryGetUnifiedFunction:
        return !job->refusal && !job->trace->is_repeat;
    default:
        return false;
    }
}

/* Loading may wait for running kernels. So a call that the driver can answer without it is left alone. */
bool loads_kernel_first(const struct job *job)
{
    switch (job->frame.type) {
    case OP_ydLoadKernel:
    case OP_ydDescribeFunction:
    case OP_ydMeetFunction:
    case OP_cuKernelGetLibrary:
    case OP_cuKernelSetAttribute:
    case OP_cuKernelSetCacheConfig:
        return false;
    default:
        return object_kind(job->function) == KIND_KERNEL && job->origin.context && !job->refusal &&
               !(job->request.call->flags & CALL_BLOCKS) && !job_loaded_function(job);
    }
}
