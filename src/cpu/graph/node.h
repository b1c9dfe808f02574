/* Adding, reading and changing graph nodes. The calls for one type of node, such as cuGraphAddKernelNode, wrap the
 * generic ones, such as cuGraphAddNode. */
#pragma once

#include "cpu/core/driver.h"

/* Checks `params`, which must be of the node's type, and replaces the node's work. */
CUresult node_set_work(CUgraphNode node, CUgraphNodeParams *params);
