/* CUDA has three calls for each type of node: add, set and update. Here each becomes the call that takes any type. */
#include "client/api/node.h"
#include "client/state/thread.h"
#include "generated/client.h"

/* ---- Converters from each type's own struct. They fill `node` and return it, or null for null parameters. */

#define NODE (&(CUgraphNodeParams){0})

static CUgraphNodeParams *convert(CUgraphNodeParams *node, CUgraphNodeType type, const void *params, size_t size)
{
    if (!params)
        return NULL;
    node->type = type;
    memcpy(node->reserved1, params, size);
    return node;
}

/* `size` tells the versions of the struct apart. */
static CUgraphNodeParams *node_kernel(CUgraphNodeParams *node, const void *params, size_t size)
{
    return convert(node, CU_GRAPH_NODE_TYPE_KERNEL, params, size);
}

static CUgraphNodeParams *node_copy(CUgraphNodeParams *node, const CUDA_MEMCPY3D *params, CUcontext context)
{
    if (!params)
        return NULL;
    CUDA_MEMCPY_NODE_PARAMS copy = {.copyCtx = context ? context : this_thread.current, .copyParams = *params};
    return convert(node, CU_GRAPH_NODE_TYPE_MEMCPY, &copy, sizeof copy);
}

static CUgraphNodeParams *node_memset(CUgraphNodeParams *node, const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context)
{
    node->memset.ctx = context ? context : this_thread.current;
    return convert(node, CU_GRAPH_NODE_TYPE_MEMSET, params, sizeof *params);
}

static CUgraphNodeParams *node_host(CUgraphNodeParams *node, const CUDA_HOST_NODE_PARAMS *params)
{
    return convert(node, CU_GRAPH_NODE_TYPE_HOST, params, sizeof *params);
}

static CUgraphNodeParams *node_operations(CUgraphNodeParams *node, const CUDA_BATCH_MEM_OP_NODE_PARAMS *params)
{
    return convert(node, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, params, sizeof *params);
}

static CUgraphNodeParams *node_child(CUgraphNodeParams *node, CUgraph graph)
{
    return convert(node, CU_GRAPH_NODE_TYPE_GRAPH, &graph, sizeof(CUgraph));
}

static CUgraphNodeParams *node_event(CUgraphNodeParams *node, CUgraphNodeType type, CUevent event)
{
    return convert(node, type, &event, sizeof(CUevent));
}

/* ---- Calls */

CUresult client_cuGraphAddMemAllocNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                       size_t numDependencies, CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams)
{
    CUgraphNodeParams *params = convert(NODE, CU_GRAPH_NODE_TYPE_MEM_ALLOC, nodeParams, sizeof *nodeParams);
    CUresult result = node_add(phGraphNode, hGraph, dependencies, numDependencies, params);
    if (!result)
        nodeParams->dptr = params->alloc.dptr;
    return result;
}

CUresult client_cuGraphAddNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                               size_t numDependencies, CUgraphNodeParams *nodeParams)
{
    return client_cuGraphAddNode_v2(phGraphNode, hGraph, dependencies, NULL, numDependencies, nodeParams);
}

CUresult client_cuGraphNodeSetParams(CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    return node_set(hNode, nodeParams);
}

CUresult client_cuGraphExecNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    return node_update(hGraphExec, hNode, nodeParams);
}

CUresult client_cuGraphAddKernelNode_v2(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                        size_t numDependencies, const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies,
                    node_kernel(NODE, nodeParams, sizeof *nodeParams));
}

CUresult client_cuGraphKernelNodeSetParams_v2(CUgraphNode hNode, const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    return node_set(hNode, node_kernel(NODE, nodeParams, sizeof *nodeParams));
}

CUresult client_cuGraphExecKernelNodeSetParams_v2(CUgraphExec hGraphExec, CUgraphNode hNode,
                                                  const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    return node_update(hGraphExec, hNode, node_kernel(NODE, nodeParams, sizeof *nodeParams));
}

CUresult client_cuGraphAddKernelNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                     size_t numDependencies, const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies,
                    node_kernel(NODE, nodeParams, sizeof *nodeParams));
}

CUresult client_cuGraphKernelNodeSetParams(CUgraphNode hNode, const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    return node_set(hNode, node_kernel(NODE, nodeParams, sizeof *nodeParams));
}

CUresult client_cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                               const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    return node_update(hGraphExec, hNode, node_kernel(NODE, nodeParams, sizeof *nodeParams));
}

CUresult client_cuGraphAddMemcpyNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                     size_t numDependencies, const CUDA_MEMCPY3D *copyParams, CUcontext ctx)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies, node_copy(NODE, copyParams, ctx));
}

CUresult client_cuGraphMemcpyNodeSetParams(CUgraphNode hNode, const CUDA_MEMCPY3D *nodeParams)
{
    return node_set(hNode, node_copy(NODE, nodeParams, NULL));
}

CUresult client_cuGraphExecMemcpyNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                               const CUDA_MEMCPY3D *copyParams, CUcontext ctx)
{
    return node_update(hGraphExec, hNode, node_copy(NODE, copyParams, ctx));
}

CUresult client_cuGraphAddMemsetNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                     size_t numDependencies, const CUDA_MEMSET_NODE_PARAMS *memsetParams, CUcontext ctx)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies, node_memset(NODE, memsetParams, ctx));
}

CUresult client_cuGraphMemsetNodeSetParams(CUgraphNode hNode, const CUDA_MEMSET_NODE_PARAMS *nodeParams)
{
    return node_set(hNode, node_memset(NODE, nodeParams, NULL));
}

CUresult client_cuGraphExecMemsetNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                               const CUDA_MEMSET_NODE_PARAMS *memsetParams, CUcontext ctx)
{
    return node_update(hGraphExec, hNode, node_memset(NODE, memsetParams, ctx));
}

CUresult client_cuGraphAddHostNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                   size_t numDependencies, const CUDA_HOST_NODE_PARAMS *nodeParams)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies, node_host(NODE, nodeParams));
}

CUresult client_cuGraphHostNodeSetParams(CUgraphNode hNode, const CUDA_HOST_NODE_PARAMS *nodeParams)
{
    return node_set(hNode, node_host(NODE, nodeParams));
}

CUresult client_cuGraphExecHostNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                             const CUDA_HOST_NODE_PARAMS *nodeParams)
{
    return node_update(hGraphExec, hNode, node_host(NODE, nodeParams));
}

CUresult client_cuGraphAddBatchMemOpNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                         size_t numDependencies, const CUDA_BATCH_MEM_OP_NODE_PARAMS *nodeParams)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies, node_operations(NODE, nodeParams));
}

CUresult client_cuGraphBatchMemOpNodeSetParams(CUgraphNode hNode, const CUDA_BATCH_MEM_OP_NODE_PARAMS *nodeParams)
{
    return node_set(hNode, node_operations(NODE, nodeParams));
}

CUresult client_cuGraphExecBatchMemOpNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                                   const CUDA_BATCH_MEM_OP_NODE_PARAMS *nodeParams)
{
    return node_update(hGraphExec, hNode, node_operations(NODE, nodeParams));
}

CUresult client_cuGraphAddChildGraphNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                         size_t numDependencies, CUgraph childGraph)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies, node_child(NODE, childGraph));
}

CUresult client_cuGraphExecChildGraphNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode, CUgraph childGraph)
{
    return node_update(hGraphExec, hNode, node_child(NODE, childGraph));
}

CUresult client_cuGraphAddEventRecordNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                          size_t numDependencies, CUevent event)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies,
                    node_event(NODE, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event));
}

CUresult client_cuGraphEventRecordNodeSetEvent(CUgraphNode hNode, CUevent event)
{
    return node_set(hNode, node_event(NODE, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event));
}

CUresult client_cuGraphExecEventRecordNodeSetEvent(CUgraphExec hGraphExec, CUgraphNode hNode, CUevent event)
{
    return node_update(hGraphExec, hNode, node_event(NODE, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event));
}

CUresult client_cuGraphAddEventWaitNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                        size_t numDependencies, CUevent event)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies,
                    node_event(NODE, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event));
}

CUresult client_cuGraphEventWaitNodeSetEvent(CUgraphNode hNode, CUevent event)
{
    return node_set(hNode, node_event(NODE, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event));
}

CUresult client_cuGraphExecEventWaitNodeSetEvent(CUgraphExec hGraphExec, CUgraphNode hNode, CUevent event)
{
    return node_update(hGraphExec, hNode, node_event(NODE, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event));
}

CUresult client_cuGraphAddEmptyNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                    size_t numDependencies)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies,
                    &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_EMPTY});
}

CUresult client_cuGraphAddMemFreeNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                      size_t numDependencies, CUdeviceptr dptr)
{
    return node_add(phGraphNode, hGraph, dependencies, numDependencies,
                    &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .free = {dptr}});
}
