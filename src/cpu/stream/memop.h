/* Stream memory operations: waiting for a word in memory, and writing one. */
#pragma once

#include "cpu/core/task.h"

CUresult memop_work_create(const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *params, struct work **work);
