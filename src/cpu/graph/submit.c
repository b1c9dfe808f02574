#include "cpu/graph/submit.h"

#include "cpu/core/graph.h"
#include "cpu/graph/conditional.h"
#include "cpu/memory/graph_memory.h"
#include "cpu/stream/event.h"

#include <stdlib.h>

static CUresult submit_task(CUcontext context, struct work *work, struct task *start, struct task **task)
{
    *task = task_submit(context, work, &start, 1);
    return *task ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult submit_event_node(CUgraphNode node, CUcontext context, struct task *start, struct task **task)
{
    CUevent event = node->work->params.eventRecord.event;
    REQUIRE(object_is(event, OBJECT_EVENT));
    TRY(submit_task(context, NULL, start, task));
    if (node_type(node) == CU_GRAPH_NODE_TYPE_WAIT_EVENT) {
        TRY(event_refresh(event));
        return task_join(task, event->task);
    }
    event_set_task(event, *task);
    return CUDA_SUCCESS;
}

static CUresult submit_node(CUgraphNode node, CUcontext context, struct task *start, struct task **task)
{
    struct work *work;
    switch (node_type(node)) {
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return graph_submit(node->children.items[0], context, start, task);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        return submit_event_node(node, context, start, task);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        TRY(submit_task(context, node->work, start, task));
        return graph_memory_launch(node->work, *task);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL: {
        TRY(conditional_work_create(node, &work));
        CUresult result = submit_task(context, work, start, task);
        work_release(work);
        return result;
    }
    default:
        return submit_task(context, node->disabled ? NULL : node->work, start, task);
    }
}

static CUresult submit_in_order(const struct pointers *order, CUcontext context, struct task *start,
                                struct task **tasks)
{
    for (size_t i = 0; i < order->count; i++) {
        CUgraphNode node = order->items[i];
        struct task *ready = node->inputs.count ? NULL : task_retain(start);
        CUresult result = CUDA_SUCCESS;
        for (size_t j = 0; j < node->inputs.count && !result; j++)
            result = task_join(&ready, tasks[edge_at(&node->inputs, j)->from->index]);
        if (result == CUDA_SUCCESS)
            result = submit_node(node, context, ready, &tasks[node->index]);
        task_release(ready);
        TRY(result);
    }
    return CUDA_SUCCESS;
}

CUresult graph_submit(CUgraph graph, CUcontext context, struct task *start, struct task **end)
{
    TRY(task_join(end, start));
    struct task **tasks = calloc(graph->nodes.count + 1, sizeof *tasks);
    if (!tasks)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct pointers order = {0};
    CUresult result = graph_sort(graph, &order);
    if (result == CUDA_SUCCESS)
        result = submit_in_order(&order, context, start, tasks);
    for (size_t i = 0; i < graph->nodes.count; i++) {
        /* The launch ends with the nodes that nothing depends on. After a failure those may not have been submitted, so
         * it then waits for every node that was. */
        bool last = result != CUDA_SUCCESS || !((CUgraphNode)graph->nodes.items[i])->outputs.count;
        if (last && task_join(end, tasks[i]) != CUDA_SUCCESS)
            result = CUDA_ERROR_OUT_OF_MEMORY;
        task_release(tasks[i]);
    }
    pointers_clear(&order);
    free(tasks);
    return result;
}
