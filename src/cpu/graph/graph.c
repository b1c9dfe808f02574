/* The calls on whole graphs: creating and cloning them, their edges, listing their nodes, and their user objects. */
#include "cpu/core/graph.h"
#include "cpu/core/user_object.h"

#include <string.h>

static const CUgraphEdgeData plain_edge;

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
    if (graph->capture_slot)
        return CUDA_ERROR_ILLEGAL_STATE;
    graph_destroy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *clone, CUgraph original)
{
    DRIVER_ENTER();
    REQUIRE(clone && object_is(original, OBJECT_GRAPH));
    return graph_forbids_cloning(original) ? CUDA_ERROR_NOT_SUPPORTED : graph_clone(original, clone);
}

CUresult cuGraphNodeFindInClone(CUgraphNode *node, CUgraphNode original, CUgraph clone)
{
    DRIVER_ENTER();
    REQUIRE(node && object_is(original, OBJECT_NODE) && object_is(clone, OBJECT_GRAPH));
    for (size_t i = 0; i < clone->nodes.count; i++) {
        if (((CUgraphNode)clone->nodes.items[i])->original_id == original->id) {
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
                edge_destroy(edge_find(from[i], to[i]));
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
        TRY(graph_check_node(graph, from[i]));
        TRY(graph_check_node(graph, to[i]));
        struct edge *edge = edge_find(from[i], to[i]);
        REQUIRE(edge && memcmp(&edge->data, data ? &data[i] : &plain_edge, sizeof plain_edge) == 0);
        edge_destroy(edge);
    }
    return CUDA_SUCCESS;
}

/* The output of a call that lists nodes or edges. If the caller gave no arrays, it only counts. Otherwise it fills in
 * as many as fit and clears the rest of the arrays. */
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

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject user, unsigned count, unsigned flags)
{
    DRIVER_ENTER();
    REQUIRE(object_is(graph, OBJECT_GRAPH) && (!flags || flags == CU_GRAPH_USER_OBJECT_MOVE));
    return user_references_retain(&graph->user_references, user, count, flags);
}

CUresult cuGraphReleaseUserObject(CUgraph graph, CUuserObject user, unsigned count)
{
    DRIVER_ENTER();
    REQUIRE(object_is(graph, OBJECT_GRAPH));
    return user_references_release(&graph->user_references, user, count);
}
