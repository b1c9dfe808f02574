/* Launching a graph: each node becomes a task that waits for the tasks of its dependencies. */
#pragma once

#include "cpu/core/task.h"

/* Submits the nodes to run after `start`, and makes `*end` wait for all of them. A conditional node calls this again,
 * for its body, when it runs. */
CUresult graph_submit(CUgraph graph, CUcontext context, struct task *start, struct task **end);
