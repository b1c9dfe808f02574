/* Graphs and their executable forms. */
#pragma once

#include "wire/call.h"

/* `own` is what a null stream means to the variant that was called. */
CUresult graph_instantiate(CUgraphExec *exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *params, CUstream own);
