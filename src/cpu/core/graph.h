/* Graphs as data: nodes that hold work, and the edges between them. They are here, below streams, because stream
 * capture builds them. The calls on graphs are in cpu/graph. */
#pragma once

#include "cpu/core/object.h"
#include "cpu/core/pointers.h"
#include "cpu/core/task.h"

struct edge {
    CUgraphNode from, to;
    CUgraphEdgeData data;
};

struct CUgraphNode_st {
    struct object object;
    CUgraph graph;
    struct work *work;
    uint64_t id, original_id;        /* `original_id` is the id of the node that this one was cloned from */
    size_t index;                    /* in graph->nodes */
    struct pointers inputs, outputs; /* edges; `inputs` owns them */
    struct pointers children;        /* graphs, which it owns: a child graph, or a conditional's bodies */
    bool disabled;
};

struct CUgraph_st {
    struct object object;
    CUgraphNode parent;
    struct pointers nodes;
    struct pointers user_references;
    struct pointers conditions; /* its conditional handles; only a graph with no parent has any */
    /* While a stream capture adds to this graph: the capture's pointer to it, which graph_destroy sets to null. */
    CUgraph *capture_slot;
};

static inline CUgraphNodeType node_type(const struct CUgraphNode_st *node)
{
    return node->work->params.type;
}

static inline struct edge *edge_at(const struct pointers *edges, size_t index)
{
    return edges->items[index];
}

CUresult graph_create(CUgraph *graph);
void graph_destroy(CUgraph graph);
CUresult graph_clone(CUgraph original, CUgraph *clone);

/* Adds a node after `count` others. `data` may be null. The node takes a reference of its own to `work`. */
CUresult graph_add(CUgraph graph, struct work *work, const CUgraphNode *after, const CUgraphEdgeData *data,
                   size_t count, CUgraphNode *node);

/* CUDA_ERROR_INVALID_VALUE unless `node` is a live node of `graph`. */
CUresult graph_check_node(CUgraph graph, CUgraphNode node);

/* Checks both nodes, and refuses an edge that is there already. `data` may be null. */
CUresult edge_create(CUgraph graph, CUgraphNode from, CUgraphNode to, const CUgraphEdgeData *data);
struct edge *edge_find(CUgraphNode from, CUgraphNode to); /* or NULL */
void edge_destroy(struct edge *edge);

void node_destroy(CUgraphNode node);

/* Makes the node the owner of `child`. If that fails, `child` is destroyed. */
CUresult node_adopt(CUgraphNode node, CUgraph child);

/* Lists the nodes so that each comes after its dependencies. A cycle is CUDA_ERROR_INVALID_VALUE. */
CUresult graph_sort(CUgraph graph, struct pointers *order);

/* Whether it or a child graph has allocation, free or conditional nodes. CUDA does not let programs clone such a
 * graph. */
bool graph_forbids_cloning(CUgraph graph);
