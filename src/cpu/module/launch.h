/* Kernel launches as work. */
#pragma once

#include "cpu/core/task.h"

/* The work of a kernel node, with a copy of the arguments. If the node had a kernel before, pass its work as
 * `replaced`, and the new work keeps its launch attributes. */
CUresult kernel_work_create(const CUDA_KERNEL_NODE_PARAMS_v3 *params, const struct work *replaced, struct work **work);

/* If `params` describes a kernel node, compiles the kernel now, so that a failure is reported by this call and not at
 * the launch. Releases the lock meanwhile. */
CUresult kernel_prepare(const CUgraphNodeParams *params);
