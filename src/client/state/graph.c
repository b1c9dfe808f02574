#include "client/state/graph.h"

#include <pthread.h>
#include <stdlib.h>

static atomic_long living; /* graphs and executable graphs */
static atomic_bool any_edited, any_gate;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spans allocations; /* the driver keeps these addresses for graphs, and uses them again */

void graph_note_created(void)
{
    living++;
}

bool graph_note_destroyed(void)
{
    return --living == 0;
}

void graph_note_change(CUgraph handle)
{
    struct graph *graph = graph_find(handle);
    if (graph)
        graph->plain = false;
}

void graph_note_edit(void)
{
    any_edited = true;
}

void graph_note_gate(void)
{
    any_gate = true;
}

bool graph_any_gate(void)
{
    return any_gate;
}

void graph_note_allocation(struct span span)
{
    pthread_mutex_lock(&lock);
    for (struct span gap, *copy; (gap = spans_gap(&allocations, span)).size && (copy = malloc(sizeof *copy));) {
        *copy = gap;
        if (!spans_add(&allocations, copy)) {
            free(copy);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

bool graph_allocates(uint64_t address)
{
    pthread_mutex_lock(&lock);
    bool found = spans_find(&allocations, address, 1);
    pthread_mutex_unlock(&lock);
    return found;
}

uint64_t graph_shape(CUgraph handle)
{
    const struct graph *graph = graph_find(handle);
    return graph && graph->plain && !any_edited ? graph->shape | 1 : 0;
}
