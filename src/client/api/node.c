#include "client/api/node.h"

#include "client/api/copy.h"
#include "client/api/launch.h"
#include "client/memory/coherence.h"
#include "client/memory/exchange.h"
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

/* ---- Preparing parameters for the wire. `key` is a hash of what decides whether the driver accepts an update of the
 * node, or 0 if the client cannot tell. */

/* Some nodes take a green context in place of a context. It crosses the link as the context that stands for it. */
static CUresult prepare_context(CUcontext *context)
{
    return object_find(*context, KIND_GREEN) ? client_cuCtxFromGreenCtx(context, (CUgreenCtx)*context) : CUDA_SUCCESS;
}

static CUresult prepare_kernel(CUDA_KERNEL_NODE_PARAMS_v3 *kernel, unsigned flags, uint64_t *key)
{
    CUfunction handle = kernel->func ? kernel->func : (CUfunction)kernel->kern;
    const struct function *function = function_find(handle);
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    bool is_kernel = handle_kind((uint64_t)handle) == KIND_KERNEL;
    kernel->ctx = kernel->func && !(flags & YD_NODE_NEWEST) ? NULL : kernel->ctx;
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

static uint64_t prepare_memset(CUDA_MEMSET_NODE_PARAMS_v2 *fill)
{
    struct range range;
    struct span span = {fill->dst, (fill->height - 1) * fill->pitch + fill->width * fill->elementSize};
    pointer_scan(&fill->dst, sizeof fill->dst, MATCH_STRONG);
    enum range_fit fit = range_fit(span, &range);
    if (fit == FIT_OVERRUN)
        fill->dst = range_hide(fill->dst);
    if (fit != FIT_INSIDE)
        return 0;
    const uint64_t parts[] = {fill->dst % 4, fill->pitch, fill->elementSize,   fill->width,
                              fill->height,  range.kind,  (uint64_t)fill->ctx, range.device};
    return hash_bytes(0, parts, sizeof parts);
}

static CUresult prepare_host(CUDA_HOST_NODE_PARAMS_v2 *host, uint64_t *key)
{
    if (!host->fn)
        return CUDA_ERROR_INVALID_VALUE;
    host->userData = (void *)callback_for_node(host->fn, host->userData);
    host->fn = NULL;
    *key = hash_mix((uint64_t)host->ctx, host->syncMode) | 1;
    return host->userData ? prepare_context(&host->ctx) : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult prepare_copies(CUDA_MEMCPY_BATCH_NODE_PARAMS *batch)
{
    CUresult result = prepare_context(&batch->ctx);
    for (size_t i = 0; !result && batch->dsts && batch->srcs && batch->sizes && i < batch->count; i++) {
        CUDA_MEMCPY3D copy = {.dstDevice = batch->dsts[i],
                              .srcDevice = batch->srcs[i],
                              .WidthInBytes = batch->sizes[i],
                              .Height = 1,
                              .Depth = 1};
        copy.dstMemoryType = copy.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
        result = copy.WidthInBytes ? copy_for_graph(&copy, &(uint64_t){0}) : CUDA_SUCCESS;
    }
    return result;
}

static CUresult prepare_by_type(CUgraphNodeParams *params, unsigned flags, uint64_t *key)
{
    switch (params->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return prepare_kernel(&params->kernel, flags, key);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return copy_for_graph(&params->memcpy.copyParams, key);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        *key = prepare_memset(&params->memset);
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_HOST:
        return prepare_host(&params->host, key);
    case CU_GRAPH_NODE_TYPE_MEMCPY_BATCH:
        return prepare_copies(&params->memcpyBatch);
    case CU_GRAPH_NODE_TYPE_FABRIC_CPY_BATCH:
        if (params->fabricCpyBatch.opList)
            pointer_scan(params->fabricCpyBatch.opList,
                         params->fabricCpyBatch.numOps * sizeof *params->fabricCpyBatch.opList, MATCH_STRONG);
        return prepare_context(&params->fabricCpyBatch.ctx);
    case CU_GRAPH_NODE_TYPE_GRAPH:
        *key = graph_shape(params->graph.graph);
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        event_untrack(params->eventRecord.event);
        *key = hash_mix((uint64_t)params->eventRecord.event, (uint64_t)params->eventRecord.ctx);
        return prepare_context(&params->eventRecord.ctx);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
        *key = (uint64_t)params->eventWait.event;
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        graph_note_gate();
        exchange_note_operations(params->memOp.paramArray, params->memOp.count);
        if (params->memOp.paramArray)
            pointer_scan(params->memOp.paramArray, params->memOp.count * sizeof *params->memOp.paramArray,
                         MATCH_STRONG);
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        params->conditional.phGraph_out = NULL;
        return params->conditional.size > MOST_BODIES ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
    case CU_GRAPH_NODE_TYPE_EXTERNAL_ENGINE:
        return CUDA_ERROR_NOT_SUPPORTED;
    default:
        return CUDA_SUCCESS;
    }
}

static CUresult prepare(const CUgraphNodeParams *params, unsigned flags, CUgraphNodeParams *wire, uint64_t *key)
{
    if (!params)
        return CUDA_ERROR_INVALID_VALUE;
    *wire = *params;
    *key = 0;
    CUresult result = prepare_by_type(wire, flags, key);
    return result || !range_totals.wanted ? result : coherence_prepare();
}

/* ---- Calls */

static CUresult add(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                    const CUgraphEdgeData *dependencyData, size_t numDependencies, CUgraphNodeParams *nodeParams,
                    unsigned flags)
{
    CUgraphNodeParams wire;
    uint64_t key;
    CUresult result = prepare(nodeParams, flags, &wire, &key);
    if (result)
        return result;
    size_t count = wire.type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? wire.conditional.size : 0;
    CUgraph *bodies = count ? calloc(count, sizeof(CUgraph)) : NULL;
    if (count && !bodies)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUdeviceptr allocation;
    graph_note_change(hGraph);
    result = remote_ydAddNode(phGraphNode, hGraph, dependencies, dependencyData, numDependencies, &wire, flags,
                              &allocation, bodies);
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

CUresult client_cuGraphAddNode_v2(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                  const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                  CUgraphNodeParams *nodeParams)
{
    return add(phGraphNode, hGraph, dependencies, dependencyData, numDependencies, nodeParams, 0);
}

CUresult client_cuGraphAddNode_v3(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                                  const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                  CUgraphNodeParams *nodeParams)
{
    return add(phGraphNode, hGraph, dependencies, dependencyData, numDependencies, nodeParams, YD_NODE_NEWEST);
}

CUresult node_add(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                  CUgraphNodeParams *params)
{
    return client_cuGraphAddNode_v2(node, graph, dependencies, NULL, count, params);
}

static CUresult set(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params, unsigned flags)
{
    CUgraphNodeParams wire;
    uint64_t key;
    CUresult result = prepare(params, flags, &wire, &key);
    if (result)
        return result;
    const uint64_t parts[] = {(uint64_t)exec, (uint64_t)node, (uint64_t)this_thread.current, wire.type, key, flags};
    key = key ? hash_bytes(0, parts, sizeof parts) : 0;
    enum call_mode mode = key ? call_mode_for(key) : MODE_WAIT;
    return call_learn(key, mode, remote_ydSetNode_with(OPTIONS(.mode = mode), exec, node, &wire, flags));
}

CUresult node_set(CUgraphNode node, const CUgraphNodeParams *params)
{
    graph_note_edit();
    return set(NULL, node, params, 0);
}

CUresult client_cuGraphNodeSetParams_v2(CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    graph_note_edit();
    return set(NULL, hNode, nodeParams, YD_NODE_NEWEST);
}

CUresult node_update(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params)
{
    return exec ? set(exec, node, params, 0) : CUDA_ERROR_INVALID_VALUE;
}

/* ---- Questions */

/* The arguments have come packed, in `extra`. The program gets a list of pointers into them, which the node keeps. */
static CUresult list_arguments(CUgraphNode node, CUfunction handle, void ***parameters, void ***extra)
{
    const struct function *function = function_find(handle);
    uint8_t *packed = (uint8_t *)*extra;
    void **list = function && packed ? calloc(function->count + 1, sizeof *list) : NULL;
    if (!list)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (unsigned i = 0; i < function->count; i++)
        list[i] = packed + sizeof(uint64_t) + function->layout[i].offset;
    *extra = NULL;
    *parameters = object_keep(object_find(node, KIND_NODE), list, (function->count + 1) * sizeof *list);
    free(list);
    return *parameters ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult client_cuGraphKernelNodeGetParams_v2(CUgraphNode hNode, CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    CUresult result = remote_cuGraphKernelNodeGetParams_v2(hNode, nodeParams);
    if (result)
        return result;
    return list_arguments(hNode, nodeParams->func ? nodeParams->func : (CUfunction)nodeParams->kern,
                          &nodeParams->kernelParams, &nodeParams->extra);
}

CUresult client_cuGraphNodeGetParams(CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    CUresult result = remote_cuGraphNodeGetParams(hNode, nodeParams);
    if (result)
        return result;
    CUDA_KERNEL_NODE_PARAMS_v3 *kernel = &nodeParams->kernel;
    if (nodeParams->type == CU_GRAPH_NODE_TYPE_KERNEL)
        return list_arguments(hNode, kernel->func ? kernel->func : (CUfunction)kernel->kern, &kernel->kernelParams,
                              &kernel->extra);
    const struct callback *callback =
        nodeParams->type == CU_GRAPH_NODE_TYPE_HOST ? callback_find((uint64_t)nodeParams->host.userData) : NULL;
    if (callback) {
        nodeParams->host.fn = callback->function;
        nodeParams->host.userData = callback->data;
    }
    return CUDA_SUCCESS;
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
