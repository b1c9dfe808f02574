/* Graph nodes, through the calls that take any type. */
#pragma once

#include "wire/call.h"

CUresult node_add(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                  CUgraphNodeParams *params);
CUresult node_set(CUgraphNode node, const CUgraphNodeParams *params);
CUresult node_update(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params);
