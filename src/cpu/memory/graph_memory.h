/* Allocations made by graph nodes. Each has its address from the node's creation, and is allocated from a launch of
 * that node until something frees it. */
#pragma once

#include "cpu/core/region.h"
#include "cpu/core/task.h"

/* Sets params->dptr. */
CUresult graph_alloc_work_create(CUDA_MEM_ALLOC_NODE_PARAMS_v2 *params, struct work **work);
CUresult graph_free_work_create(CUdeviceptr address, struct work **work);

CUresult graph_memory_capture_alloc(CUstream stream, size_t size, CUdeviceptr *address);

/* For the work of an allocation node. */
bool graph_memory_is_allocated(const struct work *work);
CUresult graph_memory_reserve(struct work *work);

/* Notes that the work of an allocation or a free node was submitted as `task`. */
CUresult graph_memory_launch(struct work *work, struct task *task);

/* Frees from outside a graph. The memory stays mapped until `last_use` has finished. */
CUresult graph_memory_free(struct region *region, struct task *last_use);
