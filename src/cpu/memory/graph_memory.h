/* Memory that graph nodes allocate. Its address is fixed when the node is created. It counts as allocated from a launch
 * of that node until a free node, cuMemFree or cuMemFreeAsync frees it. */
#pragma once

#include "cpu/core/region.h"
#include "cpu/core/task.h"

/* Sets params->dptr. */
CUresult graph_alloc_work_create(CUDA_MEM_ALLOC_NODE_PARAMS_v2 *params, struct work **work);
CUresult graph_free_work_create(CUdeviceptr address, struct work **work);

/* cuMemAllocAsync in a capturing stream, which adds an allocation node. */
CUresult graph_memory_capture_alloc(CUstream stream, size_t size, CUdeviceptr *address);

/* Both take the work of an allocation node. Reserving counts its memory against the device's budget. */
bool graph_memory_is_allocated(const struct work *work);
CUresult graph_memory_reserve(struct work *work);

/* Notes that the work of an allocation or a free node was submitted as `task`. */
CUresult graph_memory_launch(struct work *work, struct task *task);

/* Marks a graph's allocation as freed. The memory stays mapped at least until `last_use` has finished. */
CUresult graph_memory_free(struct region *region, struct task *last_use);
