/* Memsets as work, for streams and graph nodes. */
#pragma once

#include "cpu/core/task.h"

CUresult memset_work_create(const CUDA_MEMSET_NODE_PARAMS_v2 *fill, struct work **work);
