#include "cpu/core/graph.h"

#include "cpu/core/user_object.h"

#include <stdlib.h>

CUresult graph_create(CUgraph *graph)
{
    *graph = calloc(1, sizeof **graph);
    if (!*graph)
        return CUDA_ERROR_OUT_OF_MEMORY;
    object_register(&(*graph)->object, OBJECT_GRAPH);
    return CUDA_SUCCESS;
}

void edge_destroy(struct edge *edge)
{
    pointers_remove(&edge->from->outputs, edge);
    pointers_remove(&edge->to->inputs, edge);
    free(edge);
}

struct edge *edge_find(CUgraphNode from, CUgraphNode to)
{
    bool forward = from->outputs.count < to->inputs.count;
    const struct pointers *edges = forward ? &from->outputs : &to->inputs;
    for (size_t i = 0; i < edges->count; i++)
        if (edge_at(edges, i)->from == from && edge_at(edges, i)->to == to)
            return edge_at(edges, i);
    return NULL;
}

CUresult graph_check_node(CUgraph graph, CUgraphNode node)
{
    REQUIRE(object_is(node, OBJECT_NODE) && node->graph == graph);
    return CUDA_SUCCESS;
}

/* The edge's data is only remembered. A programmatic edge permits the later node to start early but does not require
 * it, so every edge runs as a full dependency. */
CUresult edge_create(CUgraph graph, CUgraphNode from, CUgraphNode to, const CUgraphEdgeData *data)
{
    TRY(graph_check_node(graph, from));
    TRY(graph_check_node(graph, to));
    REQUIRE(from != to && !edge_find(from, to));
    struct edge *edge = malloc(sizeof *edge);
    if (!edge)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *edge = (struct edge){from, to, data ? *data : (CUgraphEdgeData){0}};
    if (pointers_append(&from->outputs, edge) != CUDA_SUCCESS || pointers_append(&to->inputs, edge) != CUDA_SUCCESS) {
        edge_destroy(edge);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return CUDA_SUCCESS;
}

void node_destroy(CUgraphNode node)
{
    while (node->inputs.count)
        edge_destroy(edge_at(&node->inputs, node->inputs.count - 1));
    while (node->outputs.count)
        edge_destroy(edge_at(&node->outputs, node->outputs.count - 1));
    for (size_t i = 0; i < node->children.count; i++)
        graph_destroy(node->children.items[i]);
    struct pointers *nodes = &node->graph->nodes;
    pointers_remove_at(nodes, node->index);
    for (size_t i = node->index; i < nodes->count; i++)
        ((CUgraphNode)nodes->items[i])->index = i;
    pointers_clear(&node->inputs);
    pointers_clear(&node->outputs);
    pointers_clear(&node->children);
    work_release(node->work);
    object_unregister(&node->object);
    free(node);
}

void graph_destroy(CUgraph graph)
{
    if (graph->capture_slot)
        *graph->capture_slot = NULL;
    for (size_t i = graph->nodes.count; i-- > 0;)
        node_destroy(graph->nodes.items[i]);
    for (size_t i = 0; i < graph->conditions.count; i++)
        work_release(graph->conditions.items[i]);
    pointers_clear(&graph->nodes);
    pointers_clear(&graph->conditions);
    user_references_drop(&graph->user_references);
    object_unregister(&graph->object);
    free(graph);
}

CUresult graph_add(CUgraph graph, struct work *work, const CUgraphNode *after, const CUgraphEdgeData *data,
                   size_t count, CUgraphNode *out)
{
    CUgraphNode node = malloc(sizeof *node);
    if (!node || pointers_append(&graph->nodes, node) != CUDA_SUCCESS) {
        free(node);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *node = (struct CUgraphNode_st){
        .graph = graph, .work = work_retain(work), .id = driver_new_id(), .index = graph->nodes.count - 1};
    object_register(&node->object, OBJECT_NODE);
    for (size_t i = 0; i < count; i++) {
        CUresult result = edge_create(graph, after[i], node, data ? &data[i] : NULL);
        if (result != CUDA_SUCCESS) {
            node_destroy(node);
            return result;
        }
    }
    *out = node;
    return CUDA_SUCCESS;
}

CUresult node_adopt(CUgraphNode node, CUgraph child)
{
    child->parent = node;
    CUresult result = pointers_append(&node->children, child);
    if (result != CUDA_SUCCESS)
        graph_destroy(child);
    return result;
}

static CUresult clone_node(CUgraph clone, CUgraphNode original)
{
    CUgraphNode node;
    TRY(graph_add(clone, original->work, NULL, NULL, 0, &node));
    node->original_id = original->id;
    node->disabled = original->disabled;
    for (size_t i = 0; i < original->children.count; i++) {
        CUgraph child;
        TRY(graph_clone(original->children.items[i], &child));
        TRY(node_adopt(node, child));
    }
    return CUDA_SUCCESS;
}

static CUresult clone_contents(CUgraph clone, CUgraph original)
{
    for (size_t i = 0; i < original->nodes.count; i++)
        TRY(clone_node(clone, original->nodes.items[i]));
    for (size_t i = 0; i < original->nodes.count; i++) {
        const struct pointers *inputs = &((CUgraphNode)original->nodes.items[i])->inputs;
        for (size_t j = 0; j < inputs->count; j++) {
            const struct edge *edge = edge_at(inputs, j);
            TRY(edge_create(clone, clone->nodes.items[edge->from->index], clone->nodes.items[i], &edge->data));
        }
    }
    for (size_t i = 0; i < original->conditions.count; i++) {
        TRY(pointers_append(&clone->conditions, original->conditions.items[i]));
        work_retain(original->conditions.items[i]);
    }
    return user_references_copy(&clone->user_references, &original->user_references);
}

CUresult graph_clone(CUgraph original, CUgraph *out)
{
    CUgraph clone;
    TRY(graph_create(&clone));
    CUresult result = clone_contents(clone, original);
    if (result == CUDA_SUCCESS)
        *out = clone;
    else
        graph_destroy(clone);
    return result;
}

static CUresult sort_with(CUgraph graph, size_t *placed_inputs, struct pointers *order)
{
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (!((CUgraphNode)graph->nodes.items[i])->inputs.count)
            TRY(pointers_append(order, graph->nodes.items[i]));
    for (size_t i = 0; i < order->count; i++) {
        CUgraphNode node = order->items[i];
        for (size_t j = 0; j < node->outputs.count; j++) {
            CUgraphNode next = edge_at(&node->outputs, j)->to;
            if (++placed_inputs[next->index] == next->inputs.count)
                TRY(pointers_append(order, next));
        }
    }
    REQUIRE(order->count == graph->nodes.count);
    return CUDA_SUCCESS;
}

CUresult graph_sort(CUgraph graph, struct pointers *order)
{
    size_t *placed_inputs = calloc(graph->nodes.count + 1, sizeof *placed_inputs);
    CUresult result = placed_inputs ? sort_with(graph, placed_inputs, order) : CUDA_ERROR_OUT_OF_MEMORY;
    free(placed_inputs);
    return result;
}

bool graph_forbids_cloning(CUgraph graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[i];
        CUgraphNodeType type = node_type(node);
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE ||
            type == CU_GRAPH_NODE_TYPE_CONDITIONAL ||
            (type == CU_GRAPH_NODE_TYPE_GRAPH && graph_forbids_cloning(node->children.items[0])))
            return true;
    }
    return false;
}
