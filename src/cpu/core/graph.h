/* Graphs as data: nodes that hold work, and the edges between them. An executable graph is a private clone. */
#pragma once

#include "cpu/core/task.h"

struct edge {
    CUgraphNode from, to;
    CUgraphEdgeData data;
};

struct CUgraphNode_st {
    struct object object;
    CUgraph graph;
    struct work *work;
    uint64_t id, origin_id;          /* the latter is the id of the node that this was cloned from */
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
    struct pointers conditions; /* work that resets each conditional handle; only in a graph with no parent */
    bool captured_into;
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

void node_destroy(CUgraphNode node);

/* The node takes `child`, even if this fails. */
CUresult node_adopt(CUgraphNode node, CUgraph child);

/* Lists the nodes so that each comes after its dependencies. A cycle is CUDA_ERROR_INVALID_VALUE. */
CUresult graph_sort(CUgraph graph, struct pointers *order);

/* Whether it has nodes that tie it to one instance: allocations, frees and conditionals. */
bool graph_is_unique(CUgraph graph);

/* node.c: checks `params` and gives the node new work of the same type. */
CUresult node_set_work(CUgraphNode node, CUgraphNodeParams *params);

/* user_object.c */
CUresult user_references_copy(CUgraph to, CUgraph from);
void user_references_drop(CUgraph graph);

/* conditional.c */
CUresult conditional_attach(CUgraphNode node, CUDA_CONDITIONAL_NODE_PARAMS *params);
CUresult conditional_work_create(CUgraphNode node, struct work **work);

/* exec.c: submits the nodes after `start`, and joins `*end` with all of them. */
CUresult graph_submit(CUgraph graph, CUcontext context, struct task *start, struct task **end);
