/* Executable graphs: instantiating, launching and updating them. Each holds a private clone of its graph. */
#include "cpu/core/graph.h"
#include "cpu/graph/node.h"
#include "cpu/graph/submit.h"
#include "cpu/memory/graph_memory.h"
#include "cpu/module/launch.h"
#include "cpu/stream/stream.h"

#include <stdlib.h>

struct CUgraphExec_st {
    struct object object;
    CUgraph graph;
    uint64_t flags;
    struct task *last_launch; /* launches of one executable graph never overlap */
};

struct deferred_destroy {
    struct work work;
    CUgraph graph;
};

static void fini_deferred_destroy(struct work *work)
{
    graph_destroy(((struct deferred_destroy *)work)->graph);
}

/* Launches in flight need the graph's user objects, allocations and conditional handles, so it is destroyed only when
 * the last of them has finished. */
static void destroy_after_last_launch(CUgraphExec exec, CUgraph graph)
{
    static const struct work_class class = {.fini = fini_deferred_destroy};
    struct deferred_destroy *deferred = work_create(sizeof *deferred, &class, CU_GRAPH_NODE_TYPE_EMPTY);
    if (!deferred)
        return; /* a launch may still use the graph, so leak it */
    deferred->graph = graph;
    struct task *task = task_submit(NULL, &deferred->work, &exec->last_launch, 1);
    if (task)
        work_release(&deferred->work);
    task_release(task);
}

static CUresult check_acyclic(CUgraph graph)
{
    struct pointers order = {0};
    CUresult result = graph_sort(graph, &order);
    pointers_clear(&order);
    for (size_t i = 0; i < graph->nodes.count && !result; i++) {
        CUgraphNode node = graph->nodes.items[i];
        for (size_t j = 0; j < node->children.count && !result; j++)
            result = check_acyclic(node->children.items[j]);
    }
    return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *out, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *params)
{
    CONTEXT_ENTER();
    REQUIRE(params);
    params->hErrNode_out = NULL;
    params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    REQUIRE(out && object_is(graph, OBJECT_GRAPH) && params->flags < 2 * CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
    if (params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUresult result = check_acyclic(graph);
    if (result == CUDA_ERROR_INVALID_VALUE)
        params->result_out = CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE;
    TRY(result);
    CUgraphExec exec = calloc(1, sizeof *exec);
    if (!exec || graph_clone(graph, &exec->graph) != CUDA_SUCCESS) {
        free(exec);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    exec->flags = params->flags & ~(uint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    object_register(&exec->object, OBJECT_EXEC);
    params->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    *out = exec;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    return cuGraphInstantiateWithParams(exec, graph, &(CUDA_GRAPH_INSTANTIATE_PARAMS){.flags = flags});
}

CUresult cuGraphExecGetFlags(CUgraphExec exec, cuuint64_t *flags)
{
    DRIVER_ENTER();
    REQUIRE(object_is(exec, OBJECT_EXEC) && flags);
    *flags = exec->flags;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
    DRIVER_ENTER();
    REQUIRE(object_is(exec, OBJECT_EXEC));
    destroy_after_last_launch(exec, exec->graph);
    task_release(exec->last_launch);
    object_unregister(&exec->object);
    free(exec);
    return CUDA_SUCCESS;
}

/* Reserves the memory of the graph's allocation nodes, which is all that an upload has to do here. */
static CUresult reserve_memory(CUgraph graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[i];
        if (node_type(node) == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            TRY(graph_memory_reserve(node->work));
        else if (node_type(node) == CU_GRAPH_NODE_TYPE_GRAPH)
            TRY(reserve_memory(node->children.items[0]));
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
    STREAM_ENTER_WORK(stream);
    REQUIRE(object_is(exec, OBJECT_EXEC));
    TRY(capture_forbid(stream));
    TRY(reserve_memory(exec->graph));
    return task_join(&stream->tail, exec->last_launch);
}

static bool has_live_allocation(CUgraph graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[i];
        if ((node_type(node) == CU_GRAPH_NODE_TYPE_MEM_ALLOC && graph_memory_is_allocated(node->work)) ||
            (node_type(node) == CU_GRAPH_NODE_TYPE_GRAPH && has_live_allocation(node->children.items[0])))
            return true;
    }
    return false;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    STREAM_ENTER_WORK(stream);
    REQUIRE(object_is(exec, OBJECT_EXEC));
    TRY(capture_forbid(stream));
    REQUIRE((exec->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH) || !has_live_allocation(exec->graph));
    TRY(stream_order(stream));
    TRY(task_join(&stream->tail, exec->last_launch));
    for (size_t i = 0; i < exec->graph->conditions.count; i++)
        TRY(stream_submit(stream, work_retain(exec->graph->conditions.items[i])));
    struct task *start = task_retain(stream->tail);
    CUresult result = graph_submit(exec->graph, stream->context, start, &stream->tail);
    task_release(start);
    task_assign(&exec->last_launch, stream->tail);
    return result;
}

/* The node of an executable graph's clone that was made from `original`, or NULL. */
static CUgraphNode find_instance(CUgraph graph, CUgraphNode original)
{
    /* Start at the original's index: the clone has the same one, unless nodes have been destroyed since the
     * instantiation. */
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[(original->index + i) % graph->nodes.count];
        if (node->original_id == original->id)
            return node;
        for (size_t j = 0; j < node->children.count; j++) {
            CUgraphNode found = find_instance(node->children.items[j], original);
            if (found)
                return found;
        }
    }
    return NULL;
}

static CUresult get_instance(CUgraphExec exec, CUgraphNode original, CUgraphNode *node)
{
    REQUIRE(object_is(exec, OBJECT_EXEC) && object_is(original, OBJECT_NODE));
    *node = find_instance(exec->graph, original);
    REQUIRE(*node);
    return CUDA_SUCCESS;
}

static bool same_topology(CUgraph old, CUgraph fresh, CUgraphExecUpdateResultInfo *info);

static bool same_position(CUgraphNode old, CUgraphNode fresh, CUgraphExecUpdateResultInfo *info)
{
    *info = (CUgraphExecUpdateResultInfo){CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, fresh, NULL};
    if (old->inputs.count != fresh->inputs.count)
        return false;
    for (size_t i = 0; i < old->inputs.count; i++) {
        if (edge_at(&old->inputs, i)->from->index != edge_at(&fresh->inputs, i)->from->index) {
            info->errorFromNode = edge_at(&fresh->inputs, i)->from;
            return false;
        }
    }
    if (node_type(old) != node_type(fresh)) {
        info->result = CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
        return false;
    }
    if (old->children.count != fresh->children.count)
        return false;
    for (size_t i = 0; i < old->children.count; i++)
        if (!same_topology(old->children.items[i], fresh->children.items[i], info))
            return false;
    return true;
}

/* Nodes are paired in the order in which they were added. */
static bool same_topology(CUgraph old, CUgraph fresh, CUgraphExecUpdateResultInfo *info)
{
    *info = (CUgraphExecUpdateResultInfo){CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, NULL, NULL};
    if (old->nodes.count != fresh->nodes.count)
        return false;
    for (size_t i = 0; i < old->nodes.count; i++)
        if (!same_position(old->nodes.items[i], fresh->nodes.items[i], info))
            return false;
    *info = (CUgraphExecUpdateResultInfo){CU_GRAPH_EXEC_UPDATE_SUCCESS, NULL, NULL};
    return true;
}

/* After an update the program still names nodes by their handles in the graph that it instantiated, and disabled nodes
 * stay disabled. So the new clone takes both from the old one. */
static void inherit_identity(CUgraph to, CUgraph from)
{
    for (size_t i = 0; i < to->nodes.count; i++) {
        CUgraphNode node = to->nodes.items[i], old = from->nodes.items[i];
        node->original_id = old->original_id;
        node->disabled = old->disabled;
        for (size_t j = 0; j < node->children.count; j++)
            inherit_identity(node->children.items[j], old->children.items[j]);
    }
}

static CUresult replace(CUgraphExec exec, CUgraph *slot, CUgraph fresh, CUgraphExecUpdateResultInfo *info)
{
    REQUIRE(object_is(fresh, OBJECT_GRAPH));
    CUgraph old = *slot;
    if (!same_topology(old, fresh, info))
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    TRY(graph_clone(fresh, slot));
    (*slot)->parent = old->parent;
    inherit_identity(*slot, old);
    destroy_after_last_launch(exec, old);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
    DRIVER_ENTER();
    REQUIRE(object_is(exec, OBJECT_EXEC) && info);
    *info = (CUgraphExecUpdateResultInfo){CU_GRAPH_EXEC_UPDATE_ERROR, NULL, NULL};
    return replace(exec, &exec->graph, graph, info);
}

CUresult cuGraphExecNodeSetParams(CUgraphExec exec, CUgraphNode original, CUgraphNodeParams *params)
{
    DRIVER_ENTER();
    TRY(kernel_prepare(params));
    CUgraphNode node;
    TRY(get_instance(exec, original, &node));
    if (!params || params->type != CU_GRAPH_NODE_TYPE_GRAPH || node_type(node) != CU_GRAPH_NODE_TYPE_GRAPH)
        return node_set_work(node, params);
    CUgraphExecUpdateResultInfo info;
    CUgraph child = node->children.items[0];
    CUresult result = replace(exec, &child, params->graph.graph, &info);
    node->children.items[0] = child;
    return result == CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE ? CUDA_ERROR_INVALID_VALUE : result;
}

static CUresult get_instance_to_enable(CUgraphExec exec, CUgraphNode original, CUgraphNode *node)
{
    TRY(get_instance(exec, original, node));
    REQUIRE(node_type(*node) <= CU_GRAPH_NODE_TYPE_MEMSET); /* a kernel, a copy or a memset */
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeSetEnabled(CUgraphExec exec, CUgraphNode node, unsigned enabled)
{
    DRIVER_ENTER();
    TRY(get_instance_to_enable(exec, node, &node));
    node->disabled = !enabled;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetEnabled(CUgraphExec exec, CUgraphNode node, unsigned *enabled)
{
    DRIVER_ENTER();
    REQUIRE(enabled);
    TRY(get_instance_to_enable(exec, node, &node));
    *enabled = !node->disabled;
    return CUDA_SUCCESS;
}
