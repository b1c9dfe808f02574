/* What launching a graph does to the memory that outlasts the launch. Most graphs free all that they allocate, and
 * then the journal needs no launch of theirs. But a graph may *leave* an allocation, for a later call or another graph
 * to free. Only a launch can give that address its memory, so the journal keeps the launch, and a replay makes it with
 * all the graph's work disabled. */
#pragma once

#include "base/spans.h"
#include "worker/core/job.h"

/* The attachment of an executable graph that leaves memory, or frees what another has left. */
struct graph_memory {
    struct attachment attachment;
    struct buffer left;   /* a span for each */
    struct buffer freed;  /* an address for each */
    const char *obstacle; /* why its launch cannot be replayed, or null */
    struct graph_origin *origin;
};

/* How many executable graphs have one. */
extern _Atomic size_t graph_memory_users;

/* Null unless the job launches an executable graph that has one. */
const struct graph_memory *graph_memory_of(const struct job *job);

/* For each node that allocates, however it is made. */
void graph_memory_note_allocation(void);

/* For a call with a trace that has succeeded: gives a new executable graph its attachment, if it needs one. Returns
 * null, or why the process cannot be moved any more. */
const char *graph_memory_follow(const struct job *job);

/* Runs a replayed call through `run`, but a launch with its work disabled. That needs the nodes of the graph that was
 * instantiated, so its destruction is put off for as long as the executable graph lasts. */
CUresult graph_memory_replay(struct job *job, CUresult (*run)(struct job *job));
