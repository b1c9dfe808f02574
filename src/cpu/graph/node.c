#include "cpu/graph/node.h"

#include "cpu/core/graph.h"
#include "cpu/graph/conditional.h"
#include "cpu/memory/copy.h"
#include "cpu/memory/graph_memory.h"
#include "cpu/memory/memset.h"
#include "cpu/module/launch.h"
#include "cpu/stream/event.h"
#include "cpu/stream/memop.h"

#include <string.h>

/* Work that does nothing, for empty nodes and for those that only run their child graphs. */
static CUresult describe_only(const CUgraphNodeParams *params, struct work **work)
{
    *work = work_create(sizeof **work, NULL, params->type);
    if (!*work)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*work)->params = *params;
    return CUDA_SUCCESS;
}

static CUresult node_work_create(CUgraphNodeParams *params, const struct work *replaced, struct work **work)
{
    switch (params->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return kernel_work_create(&params->kernel, replaced, work);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return copy_work_create(&params->memcpy.copyParams, params->memcpy.copyCtx, work);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return memset_work_create(&params->memset, work);
    case CU_GRAPH_NODE_TYPE_HOST:
        return host_work_create(params->host.fn, params->host.userData, work);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        return event_work_create(params->type, params->eventRecord.event, work);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        return memop_work_create(&params->memOp, work);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return graph_alloc_work_create(&params->alloc, work);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return graph_free_work_create(params->free.dptr, work);
    case CU_GRAPH_NODE_TYPE_GRAPH:
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        return describe_only(params, work);
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
        return CUDA_ERROR_NOT_SUPPORTED;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

static bool lies_in(CUgraphNode node, CUgraph graph)
{
    return node->graph == graph || (node->graph->parent && lies_in(node->graph->parent, graph));
}

static CUresult set_child(CUgraphNode node, const CUDA_CHILD_GRAPH_NODE_PARAMS *params)
{
    CUgraph child = params->graph;
    REQUIRE(object_is(child, OBJECT_GRAPH));
    CUgraph old = node->children.count ? node->children.items[0] : NULL;
    REQUIRE(!lies_in(node, child));
    if (params->ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE)
        REQUIRE(!child->parent && !child->capture_slot && !child->conditions.count);
    else
        TRY(graph_forbids_cloning(child) ? CUDA_ERROR_NOT_SUPPORTED : graph_clone(child, &child));
    if (old)
        graph_destroy(old);
    node->children.count = 0;
    return node_adopt(node, child);
}

CUresult node_set_work(CUgraphNode node, CUgraphNodeParams *params)
{
    CUgraphNodeType type = node_type(node);
    REQUIRE(params && params->type == type);
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE ||
        type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (type == CU_GRAPH_NODE_TYPE_GRAPH)
        return set_child(node, &params->graph);
    struct work *work;
    TRY(node_work_create(params, node->work, &work));
    work_release(node->work);
    node->work = work;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *data,
                        size_t count, CUgraphNodeParams *params)
{
    DRIVER_ENTER();
    TRY(kernel_prepare(params));
    REQUIRE(out && object_is(graph, OBJECT_GRAPH) && (after || !count) && params);
    struct work *work;
    TRY(node_work_create(params, NULL, &work));
    CUgraphNode node;
    CUresult result = graph_add(graph, work, after, data, count, &node);
    work_release(work);
    TRY(result);
    if (params->type == CU_GRAPH_NODE_TYPE_GRAPH)
        result = set_child(node, &params->graph);
    else if (params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
        result = conditional_attach(node, &params->conditional);
    if (result == CUDA_SUCCESS)
        *out = node;
    else
        node_destroy(node);
    return result;
}

CUresult cuGraphNodeSetParams(CUgraphNode node, CUgraphNodeParams *params)
{
    DRIVER_ENTER();
    TRY(kernel_prepare(params));
    REQUIRE(object_is(node, OBJECT_NODE));
    return node_set_work(node, params);
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
    DRIVER_ENTER();
    REQUIRE(object_is(node, OBJECT_NODE) && type);
    *type = node_type(node);
    return CUDA_SUCCESS;
}

/* Where one node type's own parameter structure lies within CUgraphNodeParams. It has the same layout as the start of
 * that member, so one memcpy converts in either direction. */
struct layout {
    CUgraphNodeType type;
    size_t offset, size;
    size_t context_offset; /* for types whose calls take the context as a separate argument, or 0 */
};

#define LAYOUT(type, member, structure)                                                                                \
    CU_GRAPH_NODE_TYPE_##type, offsetof(CUgraphNodeParams, member), sizeof(structure)

static const struct layout kernel = {LAYOUT(KERNEL, kernel, CUDA_KERNEL_NODE_PARAMS), 0};
static const struct layout copy = {LAYOUT(MEMCPY, memcpy.copyParams, CUDA_MEMCPY3D),
                                   offsetof(CUgraphNodeParams, memcpy.copyCtx)};
static const struct layout fill = {LAYOUT(MEMSET, memset, CUDA_MEMSET_NODE_PARAMS),
                                   offsetof(CUgraphNodeParams, memset.ctx)};
static const struct layout host = {LAYOUT(HOST, host, CUDA_HOST_NODE_PARAMS), 0};
static const struct layout child = {LAYOUT(GRAPH, graph, CUgraph), 0};
static const struct layout record = {LAYOUT(EVENT_RECORD, eventRecord, CUevent), 0};
static const struct layout await = {LAYOUT(WAIT_EVENT, eventWait, CUevent), 0};
static const struct layout memops = {LAYOUT(BATCH_MEM_OP, memOp, CUDA_BATCH_MEM_OP_NODE_PARAMS), 0};
static const struct layout allocation = {LAYOUT(MEM_ALLOC, alloc, CUDA_MEM_ALLOC_NODE_PARAMS), 0};
static const struct layout release = {LAYOUT(MEM_FREE, free, CUdeviceptr), 0};

/* Converts one type's parameters to CUgraphNodeParams. Returns null if `given` is null, and the generic call then
 * refuses that. */
static CUgraphNodeParams *widen(const struct layout *layout, const void *given, CUcontext context,
                                CUgraphNodeParams *params)
{
    if (!given)
        return NULL;
    *params = (CUgraphNodeParams){.type = layout->type};
    memcpy((char *)params + layout->offset, given, layout->size);
    if (layout->context_offset)
        memcpy((char *)params + layout->context_offset, &context, sizeof context);
    return params;
}

#define WIDEN(layout, given, context) widen(&(layout), given, context, &(CUgraphNodeParams){0})

static CUresult get(CUgraphNode node, const struct layout *layout, void *out)
{
    DRIVER_ENTER();
    REQUIRE(object_is(node, OBJECT_NODE) && node_type(node) == layout->type && out);
    const void *source = layout == &child ? (void *)node->children.items : (char *)&node->work->params + layout->offset;
    memcpy(out, source, layout->size);
    return CUDA_SUCCESS;
}

#define ADD_PARAMETERS CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count
#define ADD(params) cuGraphAddNode(node, graph, after, NULL, count, params)

/* Defines the add, get, set and executable-graph set calls of a type whose calls take no context. `given` is an
 * expression for the address of the parameters: `argument` if that is a pointer to them, and `&argument` if it is a
 * handle. */
#define DEFINE_CALLS(layout, argument_type, given, out_type, add_name, get_name, set_name, exec_name)                  \
    CUresult add_name(ADD_PARAMETERS, argument_type argument)                                                          \
    {                                                                                                                  \
        return ADD(WIDEN(layout, given, NULL));                                                                        \
    }                                                                                                                  \
    CUresult exec_name(CUgraphExec exec, CUgraphNode node, argument_type argument)                                     \
    {                                                                                                                  \
        return cuGraphExecNodeSetParams(exec, node, WIDEN(layout, given, NULL));                                       \
    }                                                                                                                  \
    DEFINE_ACCESSORS(layout, argument_type, given, out_type, get_name, set_name)

#define DEFINE_ACCESSORS(layout, argument_type, given, out_type, get_name, set_name)                                   \
    CUresult get_name(CUgraphNode node, out_type *out)                                                                 \
    {                                                                                                                  \
        return get(node, &(layout), out);                                                                              \
    }                                                                                                                  \
    CUresult set_name(CUgraphNode node, argument_type argument)                                                        \
    {                                                                                                                  \
        return cuGraphNodeSetParams(node, WIDEN(layout, given, NULL));                                                 \
    }

DEFINE_CALLS(kernel, const CUDA_KERNEL_NODE_PARAMS *, argument, CUDA_KERNEL_NODE_PARAMS, cuGraphAddKernelNode,
             cuGraphKernelNodeGetParams, cuGraphKernelNodeSetParams, cuGraphExecKernelNodeSetParams)
DEFINE_CALLS(host, const CUDA_HOST_NODE_PARAMS *, argument, CUDA_HOST_NODE_PARAMS, cuGraphAddHostNode,
             cuGraphHostNodeGetParams, cuGraphHostNodeSetParams, cuGraphExecHostNodeSetParams)
DEFINE_CALLS(memops, const CUDA_BATCH_MEM_OP_NODE_PARAMS *, argument, CUDA_BATCH_MEM_OP_NODE_PARAMS,
             cuGraphAddBatchMemOpNode, cuGraphBatchMemOpNodeGetParams, cuGraphBatchMemOpNodeSetParams,
             cuGraphExecBatchMemOpNodeSetParams)
DEFINE_CALLS(record, CUevent, &argument, CUevent, cuGraphAddEventRecordNode, cuGraphEventRecordNodeGetEvent,
             cuGraphEventRecordNodeSetEvent, cuGraphExecEventRecordNodeSetEvent)
DEFINE_CALLS(await, CUevent, &argument, CUevent, cuGraphAddEventWaitNode, cuGraphEventWaitNodeGetEvent,
             cuGraphEventWaitNodeSetEvent, cuGraphExecEventWaitNodeSetEvent)
DEFINE_ACCESSORS(copy, const CUDA_MEMCPY3D *, argument, CUDA_MEMCPY3D, cuGraphMemcpyNodeGetParams,
                 cuGraphMemcpyNodeSetParams)
DEFINE_ACCESSORS(fill, const CUDA_MEMSET_NODE_PARAMS *, argument, CUDA_MEMSET_NODE_PARAMS, cuGraphMemsetNodeGetParams,
                 cuGraphMemsetNodeSetParams)

CUresult cuGraphAddMemcpyNode(ADD_PARAMETERS, const CUDA_MEMCPY3D *params, CUcontext context)
{
    return ADD(WIDEN(copy, params, context));
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec exec, CUgraphNode node, const CUDA_MEMCPY3D *params,
                                        CUcontext context)
{
    return cuGraphExecNodeSetParams(exec, node, WIDEN(copy, params, context));
}

CUresult cuGraphAddMemsetNode(ADD_PARAMETERS, const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context)
{
    return ADD(WIDEN(fill, params, context));
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec exec, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *params,
                                        CUcontext context)
{
    return cuGraphExecNodeSetParams(exec, node, WIDEN(fill, params, context));
}

CUresult cuGraphAddEmptyNode(ADD_PARAMETERS)
{
    return ADD(&(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_EMPTY});
}

CUresult cuGraphAddChildGraphNode(ADD_PARAMETERS, CUgraph inner)
{
    return ADD(WIDEN(child, &inner, NULL));
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *inner)
{
    return get(node, &child, inner);
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec exec, CUgraphNode node, CUgraph inner)
{
    return cuGraphExecNodeSetParams(exec, node, WIDEN(child, &inner, NULL));
}

CUresult cuGraphAddMemAllocNode(ADD_PARAMETERS, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    CUgraphNodeParams *wide = WIDEN(allocation, params, NULL);
    REQUIRE(wide);
    TRY(ADD(wide));
    params->dptr = wide->alloc.dptr;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *params)
{
    return get(node, &allocation, params);
}

CUresult cuGraphAddMemFreeNode(ADD_PARAMETERS, CUdeviceptr address)
{
    return ADD(WIDEN(release, &address, NULL));
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *address)
{
    return get(node, &release, address);
}
