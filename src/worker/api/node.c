/* The nodes of graphs. */
#include "generated/worker.h"
#include "worker/core/job.h"
#include "worker/core/parameters.h"
#include "worker/limits/pool_quota.h"
#include "worker/limits/quota.h"
#include "worker/memory/graph_ranges.h"
#include "worker/memory/heat.h"
#include "worker/sync/callback.h"

#include <stdlib.h>
#include <sys/param.h>

/* A node's parameters as the driver takes them. */
struct node {
    CUgraphNodeParams params;
    size_t size;
    void *buffer[5];
};

static CUresult unpack_kernel(struct job *job, struct node *node)
{
    CUDA_KERNEL_NODE_PARAMS_v3 *kernel = &node->params.kernel;
    struct layout *layout;
    CUresult result = kernel->extra ? parameters_layout(job->function, &layout) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    void *packed = (uint64_t *)kernel->extra + 1;
    node->size = *(uint64_t *)kernel->extra;
    void *buffer[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &node->size,
                      CU_LAUNCH_PARAM_END};
    memcpy(node->buffer, buffer, sizeof buffer);
    kernel->kernelParams = parameters_unpack(layout, packed, node->size);
    kernel->extra = kernel->kernelParams ? NULL : node->buffer;
    return CUDA_SUCCESS;
}

static CUresult unpack(struct job *job, const CUgraphNodeParams *wire, struct node *node)
{
    if (!wire)
        return CUDA_ERROR_INVALID_VALUE;
    node->params = *wire;
    switch (wire->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return unpack_kernel(job, node);
    case CU_GRAPH_NODE_TYPE_HOST:
        node->params.host.fn = callback_run;
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        node->params.conditional.phGraph_out = NULL;
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
        return CUDA_ERROR_NOT_SUPPORTED;
    default:
        return CUDA_SUCCESS;
    }
}

CUresult worker_ydAddNode(struct job *job, CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                          const CUgraphEdgeData *edges, size_t count, const CUgraphNodeParams *params, unsigned flags,
                          CUdeviceptr *allocation, CUgraph *bodies)
{
    struct node unpacked;
    CUresult result = unpack(job, params, &unpacked);
    if (!result && params->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        result = pool_quota_note_node(quota_device_of(&params->alloc.poolProps.location), params->alloc.bytesize);
    if (!result && flags & YD_NODE_NEWEST && DRIVER_HAS(cuGraphAddNode_v3))
        result = driver.cuGraphAddNode_v3(node, graph, dependencies, edges, count, &unpacked.params);
    else if (!result)
        result = driver.cuGraphAddNode_v2(node, graph, dependencies, edges, count, &unpacked.params);
    if (result)
        return result;
    if (params->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && allocation)
        *allocation = unpacked.params.alloc.dptr;
    if (params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL && bodies)
        memcpy(bodies, unpacked.params.conditional.phGraph_out, params->conditional.size * sizeof(CUgraph));
    /* The new node's owner is the call's first graph. The last one may be the child graph in its parameters. */
    job->origin.graph = job->origin.subject;
    return CUDA_SUCCESS;
}

CUresult worker_ydSetNode(struct job *job, CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params,
                          unsigned flags)
{
    struct node unpacked;
    CUresult result = unpack(job, params, &unpacked);
    if (result)
        return result;
    if (!exec && flags & YD_NODE_NEWEST && DRIVER_HAS(cuGraphNodeSetParams_v2))
        return driver.cuGraphNodeSetParams_v2(node, &unpacked.params);
    result = exec ? driver.cuGraphExecNodeSetParams(exec, node, &unpacked.params)
                  : driver.cuGraphNodeSetParams(node, &unpacked.params);
    if (heat_listens && !result)
        graph_ranges_set_node(exec, node, params);
    return result;
}

static void pack(const struct layout *layout, const CUDA_KERNEL_NODE_PARAMS *kernel, uint8_t *packed)
{
    for (unsigned i = 0; kernel->kernelParams && i < layout->count; i++)
        memcpy(packed + layout->parameters[i].offset, kernel->kernelParams[i], layout->parameters[i].size);
    const void *bytes = NULL;
    size_t size = 0;
    for (void **word = kernel->kernelParams ? NULL : kernel->extra; word && *word != CU_LAUNCH_PARAM_END; word += 2) {
        if (*word == CU_LAUNCH_PARAM_BUFFER_POINTER)
            bytes = word[1];
        else if (*word == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = *(size_t *)word[1];
    }
    if (bytes)
        memcpy(packed, bytes, MIN(size, layout->size));
}

/* Replaces the kernel's list of arguments with their packed bytes, as they cross the link. */
static CUresult pack_kernel(struct job *job, CUDA_KERNEL_NODE_PARAMS *kernel)
{
    struct object *function = kernel->func ? object_for(KIND_FUNCTION, (uint64_t)kernel->func, &job->origin)
                                           : object_for(KIND_KERNEL, (uint64_t)kernel->kern, &job->origin);
    struct layout *layout;
    CUresult result = parameters_layout(function, &layout);
    uint64_t *packed = job->scratch = result ? NULL : calloc(sizeof *packed + layout->size, 1);
    if (!packed)
        return result ? result : CUDA_ERROR_OUT_OF_MEMORY;
    *packed = layout->size;
    pack(layout, kernel, (uint8_t *)(packed + 1));
    kernel->kernelParams = NULL;
    kernel->extra = (void **)packed;
    return CUDA_SUCCESS;
}

CUresult worker_cuGraphKernelNodeGetParams_v2(struct job *job, CUgraphNode hNode, CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    CUresult result = driver.cuGraphKernelNodeGetParams_v2(hNode, nodeParams);
    return result ? result : pack_kernel(job, nodeParams);
}

CUresult worker_cuGraphNodeGetParams(struct job *job, CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    CUresult result = driver.cuGraphNodeGetParams(hNode, nodeParams);
    if (result || nodeParams->type != CU_GRAPH_NODE_TYPE_KERNEL)
        return result;
    /* The two versions of the kernel's struct have the same members. */
    CUDA_KERNEL_NODE_PARAMS kernel;
    memcpy(&kernel, &nodeParams->kernel, sizeof kernel);
    result = pack_kernel(job, &kernel);
    memcpy(&nodeParams->kernel, &kernel, sizeof kernel);
    return result;
}

/* The graph is the node's owner, so it must not be entered as something that the node owns. */
CUresult worker_cuGraphNodeGetContainingGraph(struct job *job, CUgraphNode hNode, CUgraph *phGraph)
{
    job->origin.subject = NULL;
    return driver.cuGraphNodeGetContainingGraph(hNode, phGraph);
}
