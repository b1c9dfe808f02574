/* Kernel launches. */
#include "account/roam.h"
#include "generated/worker.h"
#include "worker/core/job.h"
#include "worker/core/parameters.h"
#include "worker/memory/heat.h"
#include "worker/profile/meter.h"

static void report(struct job *job, const CUlaunchConfig *config, CUfunction function, yd_launched *launched)
{
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
            launched->device_node = (uint64_t)config->attrs[i].value.deviceUpdatableKernelNode.devNode;
    if (handle_kind(job->function->entry.handle) == KIND_KERNEL &&
        driver.cuKernelGetFunction(&function, (CUkernel)function))
        return;
    for (int i = 0; i < 3; i++)
        driver.cuFuncGetAttribute(&launched->cluster[i], CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + i, function);
}

/* Given a kernel, the driver looks up its function in the stream's context at each launch. A call with a trace may be
 * captured, and a graph's node shows which of the two it was given. */
static CUfunction resolve(const struct job *job, CUfunction given, CUstream stream)
{
    CUfunction loaded = job->trace ? NULL : job_loaded_function(job);
    return loaded && job_stream_context(job, stream) == job->origin.context ? loaded : given;
}

CUresult worker_ydLaunch(struct job *job, const CUlaunchConfig *config, CUfunction function, const void *packed,
                         size_t size, unsigned flags, yd_launched *launched)
{
    struct layout *layout;
    CUresult result = config ? parameters_layout(job->function, &layout) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    void *buffer[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                      CU_LAUNCH_PARAM_END};
    void **extra = flags & YD_LAUNCH_BUFFER && size ? buffer : NULL;
    void **list = extra ? NULL : parameters_unpack(layout, packed, size);
    if ((!extra && !list) || (config->numAttrs && !config->attrs))
        return CUDA_ERROR_INVALID_VALUE;
    if (heat_listens)
        heat_name_arguments(packed, size);
    const CUlaunchConfig *c = config;
    CUfunction own = resolve(job, function, config->hStream);
    bool is_timed = account_roam_state() != ROAM_OFF && meter_begin(job, config);
    if (flags & YD_LAUNCH_COOPERATIVE)
        result = driver.cuLaunchCooperativeKernel(own, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX,
                                                  c->blockDimY, c->blockDimZ, c->sharedMemBytes, c->hStream, list);
    else if (config->numAttrs)
        result = driver.cuLaunchKernelEx(config, own, list, extra);
    else
        result = driver.cuLaunchKernel(own, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY,
                                       c->blockDimZ, c->sharedMemBytes, c->hStream, list, extra);
    if (is_timed)
        meter_end(job, config, result);
    if (!result && launched)
        report(job, config, function, launched);
    return result;
}
