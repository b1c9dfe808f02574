#include "client/api/node.h"

#include "client/api/copy.h"
#include "client/api/launch.h"
#include "client/memory/coherence.h"
#include "client/memory/pointer_scan.h"
#include "client/rpc/function.h"
#include "client/state/event.h"
#include "client/state/graph.h"
#include "client/state/object.h"
#include "client/state/range.h"
#include "client/state/settings.h"
#include "client/state/thread.h"
#include "client/work/callback.h"
#include "generated/client.h"

#include <stdlib.h>

enum { KEEP_SIZE = 2 << 20, MOST_BODIES = 1 << 16 };

/* ---- From each type's own struct */

static CUgraphNodeParams *convert(CUgraphNodeParams *node, CUgraphNodeType type, const void *params, size_t size)
{
    if (!params)
        return NULL;
    node->type = type;
    memcpy(node->reserved1, params, size);
    return node;
}

CUgraphNodeParams *node_kernel(CUgraphNodeParams *node, const void *params, size_t size)
{
    return convert(node, CU_GRAPH_NODE_TYPE_KERNEL, params, size);
}

CUgraphNodeParams *node_copy(CUgraphNodeParams *node, const CUDA_MEMCPY3D *params, CUcontext context)
{
    if (!params)
        return NULL;
    CUDA_MEMCPY_NODE_PARAMS copy = {.copyCtx = context ? context : this_thread.current, .copyParams = *params};
    return convert(node, CU_GRAPH_NODE_TYPE_MEMCPY, &copy, sizeof copy);
}

CUgraphNodeParams *node_memset(CUgraphNodeParams *node, const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context)
{
    node->memset.ctx = context ? context : this_thread.current;
    return convert(node, CU_GRAPH_NODE_TYPE_MEMSET, params, sizeof *params);
}

CUgraphNodeParams *node_host(CUgraphNodeParams *node, const CUDA_HOST_NODE_PARAMS *params)
{
    return convert(node, CU_GRAPH_NODE_TYPE_HOST, params, sizeof *params);
}

CUgraphNodeParams *node_operations(CUgraphNodeParams *node, const CUDA_BATCH_MEM_OP_NODE_PARAMS *params)
{
    return convert(node, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, params, sizeof *params);
}

CUgraphNodeParams *node_child(CUgraphNodeParams *node, CUgraph graph)
{
    return convert(node, CU_GRAPH_NODE_TYPE_GRAPH, &graph, sizeof(CUgraph));
}

CUgraphNodeParams *node_event(CUgraphNodeParams *node, CUgraphNodeType type, CUevent event)
{
    return convert(node, type, &event, sizeof(CUevent));
}

/* ---- To the wire. Each gives a hash of what decides whether the driver accepts an update, or 0 if it cannot tell. */

static CUresult prepare_kernel(CUDA_KERNEL_NODE_PARAMS_v3 *kernel, uint64_t *key)
{
    CUfunction handle = kernel->func ? kernel->func : (CUfunction)kernel->kern;
    const struct function *function = function_find(handle);
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    bool is_kernel = handle_kind((uint64_t)handle) == KIND_KERNEL;
    kernel->ctx = kernel->func ? NULL : kernel->ctx;
    kernel->func = is_kernel ? NULL : handle;
    kernel->kern = is_kernel ? (CUkernel)handle : NULL;
    struct buffer *packed = &this_thread.packed;
    buffer_reset(packed, KEEP_SIZE);
    buffer_extend(packed, sizeof(uint64_t));
    CUresult result = launch_pack_arguments(function, kernel->kernelParams, kernel->extra, packed);
    if (result)
        return result;
    *(uint64_t *)packed->bytes = packed->size - sizeof(uint64_t);
    kernel->kernelParams = NULL;
    kernel->extra = (void **)packed->bytes;
    const uint64_t parts[] = {(uint64_t)handle, (uint64_t)kernel->ctx, packed->size,
                              settings_state(object_find(handle, KIND_FUNCTION))};
    *key = hash_bytes(hash_bytes(0, parts, sizeof parts), &kernel->gridDimX, 7 * sizeof kernel->gridDimX);
    return CUDA_SUCCESS;
}

static uint64_t prepare_memset(const CUDA_MEMSET_NODE_PARAMS_v2 *fill)
{
    struct range range;
    struct span span = {fill->dst, (fill->height - 1) * fill->pitch + fill->width * fill->elementSize};
    pointer_scan(&fill->dst, sizeof fill->dst, MATCH_STRONG);
    if (range_fit(span, &range) != FIT_INSIDE)
        return 0;
    const uint64_t parts[] = {fill->dst % 4, fill->pitch, fill->elementSize,   fill->width,
                              fill->height,  range.kind,  (uint64_t)fill->ctx, range.device};
    return hash_bytes(0, parts, sizeof parts);
}

static CUresult prepare_host(CUDA_HOST_NODE_PARAMS_v2 *host)
{
    if (!host->fn)
        return CUDA_ERROR_INVALID_VALUE;
    *host = (CUDA_HOST_NODE_PARAMS_v2){NULL, (void *)callback_for_node(host->fn, host->userData)};
    return host->userData ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult prepare_by_type(CUgraphNodeParams *params, uint64_t *key)
{
    switch (params->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return prepare_kernel(&params->kernel, key);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return copy_for_graph(&params->memcpy.copyParams, key);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        *key = prepare_memset(&params->memset);
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_HOST:
        *key = 1;
        return prepare_host(&params->host);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        *key = graph_shape(params->graph.graph);
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        event_untrack(params->eventRecord.event);
        *key = (uint64_t)params->eventRecord.event;
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
        *key = (uint64_t)params->eventWait.event;
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        graph_note_gate();
        if (params->memOp.paramArray)
            pointer_scan(params->memOp.paramArray, params->memOp.count * sizeof *params->memOp.paramArray,
                         MATCH_STRONG);
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        params->conditional.phGraph_out = NULL;
        return params->conditional.size > MOST_BODIES ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
        return CUDA_ERROR_NOT_SUPPORTED;
    default:
        return CUDA_SUCCESS;
    }
}

static CUresult prepare(const CUgraphNodeParams *params, CUgraphNodeParams *wire, uint64_t *key)
{
    if (!params)
        return CUDA_ERROR_INVALID_VALUE;
    *wire = *params;
    *key = 0;
    CUresult result = prepare_by_type(wire, key);
    return result || !range_totals.wanted ? result : coherence_prepare();
}

/* ---- Calls */

CUresult client_cuGraphAddNode_v2(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                  const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                  CUgraphNodeParams *nodeParams)
{
    CUgraphNodeParams wire;
    uint64_t key;
    CUresult result = prepare(nodeParams, &wire, &key);
    if (result)
        return result;
    size_t count = wire.type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? wire.conditional.size : 0;
    CUgraph *bodies = count ? calloc(count, sizeof(CUgraph)) : NULL;
    if (count && !bodies)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUdeviceptr allocation;
    graph_note_change(hGraph);
    result = remote_ydAddNode(phGraphNode, hGraph, dependencies, dependencyData, numDependencies, &wire, &allocation,
                              bodies);
    if (!result && count)
        nodeParams->conditional.phGraph_out =
            object_keep(object_find(*phGraphNode, KIND_NODE), bodies, count * sizeof(CUgraph));
    if (!result && wire.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
        nodeParams->alloc.dptr = allocation;
        graph_note_allocation((struct span){allocation, wire.alloc.bytesize});
    }
    free(bodies);
    return result;
}

CUresult node_add(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                  CUgraphNodeParams *params)
{
    return client_cuGraphAddNode_v2(node, graph, dependencies, NULL, count, params);
}

CUresult client_cuGraphAddMemAllocNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                       size_t numDependencies, CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams)
{
    CUgraphNodeParams *params = convert(NODE, CU_GRAPH_NODE_TYPE_MEM_ALLOC, nodeParams, sizeof *nodeParams);
    CUresult result = node_add(phGraphNode, hGraph, dependencies, numDependencies, params);
    if (!result)
        nodeParams->dptr = params->alloc.dptr;
    return result;
}

static CUresult set(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params)
{
    CUgraphNodeParams wire;
    uint64_t key;
    CUresult result = prepare(params, &wire, &key);
    if (result)
        return result;
    const uint64_t parts[] = {(uint64_t)exec, (uint64_t)node, (uint64_t)this_thread.current, wire.type, key};
    key = key ? hash_bytes(0, parts, sizeof parts) : 0;
    enum call_mode mode = key ? call_mode_for(key) : MODE_WAIT;
    return call_learn(key, mode, remote_ydSetNode_with(OPTIONS(.mode = mode), exec, node, &wire));
}

CUresult node_set(CUgraphNode node, const CUgraphNodeParams *params)
{
    graph_note_edit();
    return set(NULL, node, params);
}

CUresult node_update(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params)
{
    return exec ? set(exec, node, params) : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Questions */

CUresult client_cuGraphKernelNodeGetParams_v2(CUgraphNode hNode, CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    CUresult result = remote_cuGraphKernelNodeGetParams_v2(hNode, nodeParams);
    if (result)
        return result;
    const struct function *function = function_find(nodeParams->func ? nodeParams->func : (CUfunction)nodeParams->kern);
    uint8_t *packed = (uint8_t *)nodeParams->extra;
    void **list = function && packed ? calloc(function->count + 1, sizeof *list) : NULL;
    if (!list)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (unsigned i = 0; i < function->count; i++)
        list[i] = packed + sizeof(uint64_t) + function->layout[i].offset;
    nodeParams->extra = NULL;
    nodeParams->kernelParams = object_keep(object_find(hNode, KIND_NODE), list, (function->count + 1) * sizeof *list);
    free(list);
    return nodeParams->kernelParams ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult client_cuGraphKernelNodeGetParams(CUgraphNode hNode, CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    CUDA_KERNEL_NODE_PARAMS params;
    CUresult result = nodeParams ? client_cuGraphKernelNodeGetParams_v2(hNode, &params) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        memcpy(nodeParams, &params, sizeof *nodeParams);
    return result;
}

CUresult client_cuGraphHostNodeGetParams(CUgraphNode hNode, CUDA_HOST_NODE_PARAMS *nodeParams)
{
    CUresult result = remote_cuGraphHostNodeGetParams(hNode, nodeParams);
    const struct callback *callback = result ? NULL : callback_find((uint64_t)nodeParams->userData);
    if (callback)
        *nodeParams = (CUDA_HOST_NODE_PARAMS){callback->function, callback->data};
    return result;
}
