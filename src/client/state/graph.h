/* What the client knows of graphs. A graph is "plain" if it was captured from one stream and has not been edited since.
 * A hash of the captured calls is then its "shape". Graphs of one shape have the same structure, so the driver's
 * answers about one can be used for the next. */
#pragma once

#include "base/spans.h"
#include "client/state/object.h"

struct graph {
    bool plain; /* see above */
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

/* Notes an edit of a node. The client does not know the node's graph, so from now on no graph counts as plain. */
void graph_note_edit(void);

/* Notes that a graph may wait for something that the host does. */
void graph_note_gate(void);
bool graph_any_gate(void);

/* 0 unless the graph is plain. */
uint64_t graph_shape(CUgraph graph);

/* Addresses of graphs' allocation nodes. Other nodes may name them before the driver reports them as allocated. */
void graph_note_allocation(struct span span);
bool graph_allocates(uint64_t address);
