/* Kernel launches as work. */
#pragma once

#include "cpu/core/task.h"

/* Copies the arguments. The launch attributes come from `replaced`, a kernel's work, unless that is null. */
CUresult kernel_work_create(const CUDA_KERNEL_NODE_PARAMS_v3 *params, const struct work *replaced, struct work **work);

/* Compiles the kernel of a node, if it is one, so that a failure is immediate. Releases the lock meanwhile. */
CUresult kernel_prepare(const CUgraphNodeParams *params);
