/* The ranges of the arena that each executable graph names, so that launching it can heat them. The bodies of
 * conditional nodes are not looked into. Any thread may call these functions, but for graph_ranges_name. */
#pragma once

#include "base/spans.h"
#include "wire/call.h"

/* For an executable graph that has been made or updated from `graph`. */
void graph_ranges_read(CUgraphExec exec, CUgraph graph);

/* For a node of it that has got new parameters. A kernel's arguments are as they cross the link. */
void graph_ranges_set_node(CUgraphExec exec, CUgraphNode node, const CUgraphNodeParams *params);

void graph_ranges_forget(CUgraphExec exec);

/* See memory/heat.h. */
void graph_ranges_name(CUgraphExec exec);

/* What a copy of rows and slices reads and writes: from its first byte on, as many as it moves. */
void graph_ranges_of_copy(const CUDA_MEMCPY3D *copy, struct span ranges[2]);
