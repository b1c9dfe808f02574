/* What the client knows of graphs. A graph that one stream's calls make up, and that nobody has edited, is "plain":
 * a hash of those calls then tells its shape, and what the driver said of one graph of a shape holds for the next. */
#pragma once

#include "base/spans.h"
#include "client/state/object.h"

struct graph {
    bool plain; /* as in a capture */
    uint64_t shape;
};

OBJECT_STATE(graph_state, struct graph)

static inline struct graph *graph_find(CUgraph handle)
{
    return graph_state(object_find(handle, KIND_GRAPH));
}

/* These count graphs and executable graphs. The second returns whether none is left. */
void graph_note_created(void);
bool graph_note_destroyed(void);

/* Notes that the graph is no longer plain. */
void graph_note_change(CUgraph graph);

/* For a change to a node, whose graph the client does not know. */
void graph_note_edit(void);

/* Notes that a graph may wait for something that the host does. */
void graph_note_gate(void);
bool graph_any_gate(void);

/* 0 unless the graph is plain. */
uint64_t graph_shape(CUgraph graph);

/* A node's allocation has addresses, which other nodes may name, before the driver reports them as allocated. */
void graph_note_allocation(struct span span);
bool graph_allocates(uint64_t address);
