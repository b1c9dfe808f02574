/* Conditional graph nodes. A conditional handle is the address of its value, so a kernel's cudaGraphSetConditional is a
 * plain store. */
#pragma once

#include "cpu/core/task.h"

/* Creates the empty body graphs of a new conditional node, and returns them in `params->phGraph_out`. */
CUresult conditional_attach(CUgraphNode node, CUDA_CONDITIONAL_NODE_PARAMS *params);

/* The work for one launch of the node: it reads the condition when its turn comes, and runs the chosen body. */
CUresult conditional_work_create(CUgraphNode node, struct work **work);
