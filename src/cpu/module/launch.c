#include "cpu/module/launch.h"

#include "cpu/core/device.h"
#include "cpu/core/graph.h"
#include "cpu/module/function.h"
#include "cpu/stream/event.h"
#include "cpu/stream/stream.h"
#include "cpu/texture/texture.h"

#include <limits.h>
#include <stdalign.h>
#include <string.h>

enum { PARAM_ALIGNMENT = 16 };

/* Only `cooperative` changes how a kernel runs; the rest are hints that a graph node must remember. */
struct launch_attributes {
    int cooperative, priority;
    CUaccessPolicyWindow access_policy;
};

struct kernel_work {
    struct work work;
    struct code *code;
    struct ptx_kernel *kernel;
    struct launch_attributes attributes;
    size_t stack_bytes;
    alignas(PARAM_ALIGNMENT) char arguments[]; /* followed by a pointer to each, for cuGraphKernelNodeGetParams */
};

static CUresult run_kernel(struct work *work, CUcontext context)
{
    const struct kernel_work *self = (struct kernel_work *)work;
    const CUDA_KERNEL_NODE_PARAMS_v3 *shape = &work->params.kernel;
    struct ptx_launch launch = {.grid = {shape->gridDimX, shape->gridDimY, shape->gridDimZ},
                                .block = {shape->blockDimX, shape->blockDimY, shape->blockDimZ},
                                .dynamic_shared_bytes = shape->sharedMemBytes,
                                .params = self->arguments,
                                .cooperative = self->attributes.cooperative,
                                .stack_bytes = self->stack_bytes,
                                .heap = &context->heap,
                                .abort = &context->failed,
                                .texture = texture_perform};
    struct ptx_error error = {""};
    CUresult result = ptx_kernel_run(self->kernel, &launch, &error);
    /* Print the cause, unless it was an assertion, which has printed its own line, or the kernel was only stopped
     * because of other work's error. */
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_ASSERT && !context->failed)
        driver_report(error.text);
    return result;
}

static void fini_kernel(struct work *work)
{
    code_release(((struct kernel_work *)work)->code);
}

static CUresult check_shape(CUfunction function, const CUDA_KERNEL_NODE_PARAMS_v3 *shape, bool cooperative)
{
    REQUIRE(shape->gridDimX && shape->gridDimX <= INT_MAX);
    REQUIRE(shape->gridDimY && shape->gridDimY <= DEVICE_MAX_GRID_YZ);
    REQUIRE(shape->gridDimZ && shape->gridDimZ <= DEVICE_MAX_GRID_YZ);
    REQUIRE(shape->blockDimX <= PTX_MAX_BLOCK_THREADS && shape->blockDimY <= PTX_MAX_BLOCK_THREADS &&
            shape->blockDimZ <= DEVICE_MAX_BLOCK_Z);
    unsigned threads = shape->blockDimX * shape->blockDimY * shape->blockDimZ;
    REQUIRE(threads && threads <= function->kernel->max_threads);
    const uint32_t *required = function->kernel->required_block;
    REQUIRE(!required[0] ||
            (required[0] == shape->blockDimX && required[1] == shape->blockDimY && required[2] == shape->blockDimZ));
    REQUIRE(shape->sharedMemBytes <= function_max_dynamic_shared(function));
    uint64_t blocks = (uint64_t)shape->gridDimX * shape->gridDimY * shape->gridDimZ;
    if (cooperative &&
        blocks > (uint64_t)function_blocks_per_core(function, threads, shape->sharedMemBytes) * ptx_core_count())
        return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    return CUDA_SUCCESS;
}

static CUresult pack_extra(const struct ptx_kernel *kernel, void **extra, char *arguments)
{
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; address_of(extra[0]) != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
        if (address_of(extra[0]) == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT)
            buffer = extra[1];
        else if (address_of(extra[0]) == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
            size = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    if (!kernel->param_bytes)
        return CUDA_SUCCESS;
    REQUIRE(buffer && size);
    if (*size > round_up(kernel->param_bytes, PARAM_ALIGNMENT))
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    memcpy(arguments, buffer, *size);
    return CUDA_SUCCESS;
}

static CUresult pack(const struct ptx_kernel *kernel, const CUDA_KERNEL_NODE_PARAMS_v3 *params, char *arguments)
{
    REQUIRE(!params->kernelParams || !params->extra);
    if (params->extra)
        return pack_extra(kernel, params->extra, arguments);
    for (uint32_t i = 0; i < kernel->param_count; i++) {
        REQUIRE(params->kernelParams && params->kernelParams[i]);
        memcpy(arguments + kernel->params[i].offset, params->kernelParams[i], kernel->params[i].size);
    }
    return CUDA_SUCCESS;
}

static CUresult create(const CUDA_KERNEL_NODE_PARAMS_v3 *params, struct launch_attributes attributes,
                       struct work **work)
{
    static const struct work_class class = {.run = run_kernel, .fini = fini_kernel};
    CUfunction function;
    TRY(function_get(params->func ? (void *)params->func : params->kern, params->ctx, &function));
    TRY(check_shape(function, params, attributes.cooperative));
    const struct ptx_kernel *kernel = function->kernel;
    size_t bytes = round_up(kernel->param_bytes, PARAM_ALIGNMENT);
    struct kernel_work *self =
        work_create(sizeof *self + bytes + kernel->param_count * sizeof(void *), &class, CU_GRAPH_NODE_TYPE_KERNEL);
    if (!self)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUcontext context = function->module->context;
    self->code = function->module->code;
    self->code->references++;
    self->kernel = function->kernel;
    self->attributes = attributes;
    self->stack_bytes = context->limits[CU_LIMIT_STACK_SIZE];
    /* As NVIDIA's driver does, this raises the limit for a kernel that needs more, and leaves it raised. */
    if (kernel->local_bytes > self->stack_bytes)
        self->stack_bytes = context->limits[CU_LIMIT_STACK_SIZE] = round_up(kernel->local_bytes, 16);

    CUDA_KERNEL_NODE_PARAMS_v3 *described = &self->work.params.kernel;
    *described = *params;
    described->func = function;
    described->kern = function->origin;
    described->ctx = context;
    described->extra = NULL;
    described->kernelParams = (void **)(self->arguments + bytes);
    for (uint32_t i = 0; i < kernel->param_count; i++)
        described->kernelParams[i] = self->arguments + kernel->params[i].offset;

    CUresult result = pack(kernel, params, self->arguments);
    if (result == CUDA_SUCCESS)
        *work = &self->work;
    else
        work_release(&self->work);
    return result;
}

/* Compiling releases the lock, so it comes before the caller looks at any other handle. */
static CUresult prepare(void *handle, CUcontext context)
{
    CUfunction function;
    TRY(function_get(handle, context, &function));
    return function_prepare(function);
}

CUresult kernel_prepare(const CUgraphNodeParams *params)
{
    if (!params || params->type != CU_GRAPH_NODE_TYPE_KERNEL)
        return CUDA_SUCCESS;
    return prepare(params->kernel.func ? (void *)params->kernel.func : params->kernel.kern, params->kernel.ctx);
}

CUresult kernel_work_create(const CUDA_KERNEL_NODE_PARAMS_v3 *params, const struct work *replaced, struct work **work)
{
    return create(params, replaced ? ((const struct kernel_work *)replaced)->attributes : (struct launch_attributes){0},
                  work);
}

static CUresult set_attribute(struct launch_attributes *attributes, CUlaunchAttributeID id,
                              const CUlaunchAttributeValue *value)
{
    switch (id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        attributes->cooperative = value->cooperative != 0;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
        attributes->priority = value->priority;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW:
        attributes->access_policy = value->accessPolicyWindow;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        return value->clusterDim.x > 1 || value->clusterDim.y > 1 || value->clusterDim.z > 1
                   ? CUDA_ERROR_INVALID_CLUSTER_SIZE
                   : CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
        return value->deviceUpdatableKernelNode.deviceUpdatable ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
    default: /* the rest permit overlap or tune the hardware, and a device may ignore them */
        REQUIRE(id <= CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING);
        return CUDA_SUCCESS;
    }
}

/* CUDA allows these two kinds of event to be recorded as late as the kernel's end, which is when they are recorded
 * here. */
static CUresult record_launch_events(const CUlaunchConfig *config, CUstream stream)
{
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT)
            TRY(event_record(attribute->value.programmaticEvent.event, stream, 0));
        else if (attribute->id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
            TRY(event_record(attribute->value.launchCompletionEvent.event, stream, 0));
    }
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra)
{
    REQUIRE(config && (config->attrs || !config->numAttrs));
    CUstream stream = config->hStream;
    STREAM_ENTER_WORK(stream);
    TRY(prepare(function, stream->context));
    TRY(stream_get(config->hStream, &stream));
    if (object_is(function, OBJECT_FUNCTION) && function->module->context != stream->context)
        return CUDA_ERROR_INVALID_HANDLE;
    struct launch_attributes attributes = {.priority = stream->priority};
    for (unsigned i = 0; i < config->numAttrs; i++)
        TRY(set_attribute(&attributes, config->attrs[i].id, &config->attrs[i].value));
    CUDA_KERNEL_NODE_PARAMS_v3 params = {function,
                                         config->gridDimX,
                                         config->gridDimY,
                                         config->gridDimZ,
                                         config->blockDimX,
                                         config->blockDimY,
                                         config->blockDimZ,
                                         config->sharedMemBytes,
                                         arguments,
                                         extra,
                                         NULL,
                                         stream->context};
    struct work *work;
    TRY(create(&params, attributes, &work));
    TRY(stream_submit(stream, work));
    return record_launch_events(config, stream);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra)
{
    CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, NULL, 0};
    return cuLaunchKernelEx(&config, function, arguments, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                   CUstream stream, void **arguments)
{
    CUlaunchAttribute cooperative = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, &cooperative, 1};
    return cuLaunchKernelEx(&config, function, arguments, NULL);
}

static CUresult node_attributes(CUgraphNode node, struct launch_attributes *attributes)
{
    REQUIRE(object_is(node, OBJECT_NODE) && node_type(node) == CU_GRAPH_NODE_TYPE_KERNEL);
    *attributes = ((struct kernel_work *)node->work)->attributes;
    return CUDA_SUCCESS;
}

static CUresult set_node_attributes(CUgraphNode node, struct launch_attributes attributes)
{
    struct work *work;
    TRY(create(&node->work->params.kernel, attributes, &work));
    work_release(node->work);
    node->work = work;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue *value)
{
    DRIVER_ENTER();
    struct launch_attributes attributes;
    TRY(node_attributes(node, &attributes));
    REQUIRE(value && id <= CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING);
    *value = (CUkernelNodeAttrValue){0};
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
        value->cooperative = attributes.cooperative;
    else if (id == CU_LAUNCH_ATTRIBUTE_PRIORITY)
        value->priority = attributes.priority;
    else if (id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)
        value->accessPolicyWindow = attributes.access_policy;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue *value)
{
    DRIVER_ENTER();
    struct launch_attributes attributes;
    TRY(node_attributes(node, &attributes));
    REQUIRE(value);
    TRY(set_attribute(&attributes, id, value));
    return set_node_attributes(node, attributes);
}

CUresult cuGraphKernelNodeCopyAttributes(CUgraphNode to, CUgraphNode from)
{
    DRIVER_ENTER();
    struct launch_attributes attributes;
    TRY(node_attributes(to, &attributes));
    TRY(node_attributes(from, &attributes));
    return set_node_attributes(to, attributes);
}
