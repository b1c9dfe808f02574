/* Graph nodes. CUDA has three calls for each type of node; here each becomes the call that takes any type. */
#pragma once

#include "wire/call.h"

/* Room for the converters below, which return it, or null for null. */
#define NODE (&(CUgraphNodeParams){0})

/* `size` tells the versions of the struct apart. */
CUgraphNodeParams *node_kernel(CUgraphNodeParams *node, const void *params, size_t size);
CUgraphNodeParams *node_copy(CUgraphNodeParams *node, const CUDA_MEMCPY3D *params, CUcontext context);
CUgraphNodeParams *node_memset(CUgraphNodeParams *node, const CUDA_MEMSET_NODE_PARAMS *params, CUcontext context);
CUgraphNodeParams *node_host(CUgraphNodeParams *node, const CUDA_HOST_NODE_PARAMS *params);
CUgraphNodeParams *node_operations(CUgraphNodeParams *node, const CUDA_BATCH_MEM_OP_NODE_PARAMS *params);
CUgraphNodeParams *node_child(CUgraphNodeParams *node, CUgraph graph);
CUgraphNodeParams *node_event(CUgraphNodeParams *node, CUgraphNodeType type, CUevent event);

CUresult node_add(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                  CUgraphNodeParams *params);
CUresult node_set(CUgraphNode node, const CUgraphNodeParams *params);
CUresult node_update(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params);
