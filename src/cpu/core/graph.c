#include "cpu/core/graph.h"

#include "cpu/stream/capture.h"

#include <stdlib.h>
#include <string.h>

static const CUgraphEdgeData plain_edge;

CUresult graph_create(CUgraph *graph)
{
    *graph = calloc(1, sizeof **graph);
    if (!*graph)
        return CUDA_ERROR_OUT_OF_MEMORY;
    object_register(&(*graph)->object, OBJECT_GRAPH);
    return CUDA_SUCCESS;
}

static void edge_destroy(struct edge *edge)
{
    pointers_remove(&edge->from->outputs, edge);
    pointers_remove(&edge->to->inputs, edge);
    free(edge);
}

static struct edge *find_edge(CUgraphNode from, CUgraphNode to)
{
    bool forward = from->outputs.count < to->inputs.count;
    const struct pointers *edges = forward ? &from->outputs : &to->inputs;
    for (size_t i = 0; i < edges->count; i++)
        if (edge_at(edges, i)->from == from && edge_at(edges, i)->to == to)
            return edge_at(edges, i);
    return NULL;
}

static CUresult check_member(CUgraph graph, CUgraphNode node)
{
    REQUIRE(object_is(node, OBJECT_NODE) && node->graph == graph);
    return CUDA_SUCCESS;
}

/* A programmatic edge only permits an early start, so every edge is run as a full dependency. */
static CUresult edge_create(CUgraph graph, CUgraphNode from, CUgraphNode to, const CUgraphEdgeData *data)
{
    TRY(check_member(graph, from));
    TRY(check_member(graph, to));
    REQUIRE(from != to && !find_edge(from, to));
    struct edge *edge = malloc(sizeof *edge);
    if (!edge)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *edge = (struct edge){from, to, data ? *data : plain_edge};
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
    if (graph->captured_into)
        capture_lose_graph(graph);
    for (size_t i = graph->nodes.count; i-- > 0;)
        node_destroy(graph->nodes.items[i]);
    for (size_t i = 0; i < graph->conditions.count; i++)
        work_release(graph->conditions.items[i]);
    pointers_clear(&graph->nodes);
    pointers_clear(&graph->conditions);
    user_references_drop(graph);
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
    node->origin_id = original->id;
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
    return user_references_copy(clone, original);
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

bool graph_is_unique(CUgraph graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[i];
        CUgraphNodeType type = node_type(node);
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || type == CU_GRAPH_NODE_TYPE_MEM_FREE ||
            type == CU_GRAPH_NODE_TYPE_CONDITIONAL ||
            (type == CU_GRAPH_NODE_TYPE_GRAPH && graph_is_unique(node->children.items[0])))
            return true;
    }
    return false;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    DRIVER_ENTER();
    REQUIRE(graph && flags == 0);
    return graph_create(graph);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    DRIVER_ENTER();
    REQUIRE(object_is(graph, OBJECT_GRAPH) && !graph->parent);
    if (graph->captured_into)
        return CUDA_ERROR_ILLEGAL_STATE;
    graph_destroy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph original)
{
    DRIVER_ENTER();
    REQUIRE(clone && object_is(original, OBJECT_GRAPH));
    return graph_is_unique(original) ? CUDA_ERROR_NOT_SUPPORTED : graph_clone(original, clone);
}

CUresult cuGraphNodeFindInClone(CUgraphNode *node, CUgraphNode original, CUgraph clone)
{
    DRIVER_ENTER();
    REQUIRE(node && object_is(original, OBJECT_NODE) && object_is(clone, OBJECT_GRAPH));
    for (size_t i = 0; i < clone->nodes.count; i++) {
        if (((CUgraphNode)clone->nodes.items[i])->origin_id == original->id) {
            *node = clone->nodes.items[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphDestroyNode(CUgraphNode node)
{
    DRIVER_ENTER();
    REQUIRE(object_is(node, OBJECT_NODE));
    if (node_type(node) == CU_GRAPH_NODE_TYPE_MEM_ALLOC || node_type(node) == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return CUDA_ERROR_NOT_SUPPORTED;
    node_destroy(node);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *data, size_t count)
{
    DRIVER_ENTER();
    REQUIRE(object_is(graph, OBJECT_GRAPH) && (!count || (from && to)));
    for (size_t i = 0; i < count; i++) {
        CUresult result = edge_create(graph, from[i], to[i], data ? &data[i] : NULL);
        if (result != CUDA_SUCCESS) {
            while (i-- > 0)
                edge_destroy(find_edge(from[i], to[i]));
            return result;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *data, size_t count)
{
    DRIVER_ENTER();
    REQUIRE(object_is(graph, OBJECT_GRAPH) && (!count || (from && to)));
    for (size_t i = 0; i < count; i++) {
        TRY(check_member(graph, from[i]));
        TRY(check_member(graph, to[i]));
        struct edge *edge = find_edge(from[i], to[i]);
        REQUIRE(edge && memcmp(&edge->data, data ? &data[i] : &plain_edge, sizeof plain_edge) == 0);
        edge_destroy(edge);
    }
    return CUDA_SUCCESS;
}

/* The output of a query. Without arrays it only counts; with them it fills what fits and clears the rest. */
struct listing {
    CUgraphNode *from, *to;
    CUgraphEdgeData *data;
    size_t *count;
    size_t found;
    bool lossy;
};

static void list(struct listing *listing, CUgraphNode from, CUgraphNode to, const CUgraphEdgeData *data)
{
    size_t index = listing->found++;
    if ((!listing->from && !listing->to) || index >= *listing->count)
        return;
    if (listing->from)
        listing->from[index] = from;
    if (listing->to)
        listing->to[index] = to;
    if (listing->data)
        listing->data[index] = *data;
    else
        listing->lossy |= memcmp(data, &plain_edge, sizeof plain_edge) != 0;
}

static void list_edges(struct listing *listing, const struct pointers *edges)
{
    for (size_t i = 0; i < edges->count; i++)
        list(listing, edge_at(edges, i)->from, edge_at(edges, i)->to, &edge_at(edges, i)->data);
}

static CUresult end_listing(struct listing *listing)
{
    size_t found = listing->found;
    bool counting = !listing->from && !listing->to;
    while (!counting && listing->found < *listing->count)
        list(listing, NULL, NULL, &plain_edge);
    if (counting || found < *listing->count)
        *listing->count = found;
    return listing->lossy ? CUDA_ERROR_LOSSY_QUERY : CUDA_SUCCESS;
}

static CUresult list_nodes(CUgraph graph, bool roots_only, CUgraphNode *nodes, size_t *count)
{
    DRIVER_ENTER();
    REQUIRE(object_is(graph, OBJECT_GRAPH) && count);
    struct listing listing = {.from = nodes, .count = count};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        CUgraphNode node = graph->nodes.items[i];
        if (!roots_only || !node->inputs.count)
            list(&listing, node, NULL, &plain_edge);
    }
    return end_listing(&listing);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    return list_nodes(graph, false, nodes, count);
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    return list_nodes(graph, true, nodes, count);
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data, size_t *count)
{
    DRIVER_ENTER();
    REQUIRE(object_is(graph, OBJECT_GRAPH) && count && !from == !to && (from || !data));
    struct listing listing = {.from = from, .to = to, .data = data, .count = count};
    for (size_t i = 0; i < graph->nodes.count; i++)
        list_edges(&listing, &((CUgraphNode)graph->nodes.items[i])->inputs);
    return end_listing(&listing);
}

static CUresult list_neighbours(CUgraphNode node, struct listing listing, bool inputs)
{
    DRIVER_ENTER();
    REQUIRE(object_is(node, OBJECT_NODE) && listing.count && (listing.from || listing.to || !listing.data));
    list_edges(&listing, inputs ? &node->inputs : &node->outputs);
    return end_listing(&listing);
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *data, size_t *count)
{
    return list_neighbours(node, (struct listing){.from = nodes, .data = data, .count = count}, true);
}

CUresult cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode *nodes, CUgraphEdgeData *data, size_t *count)
{
    return list_neighbours(node, (struct listing){.to = nodes, .data = data, .count = count}, false);
}
