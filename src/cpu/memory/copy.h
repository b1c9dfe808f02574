/* Copies and memsets as work. Every shape of copy is first written as a CUDA_MEMCPY3D. */
#pragma once

#include "cpu/core/task.h"

/* Work up to this size is done under the lock: that is quicker than waking a thread. */
enum { INLINE_BYTES = 16 * 1024 };

CUresult copy_work_create(const CUDA_MEMCPY3D *shape, CUcontext context, struct work **work);

enum copy_mode {
    COPY_SYNC,
    COPY_ASYNC,
    COPY_ASYNC_READ_NOW, /* the source is read before the call returns, pinned or not */
    COPY_IN_ORDER,       /* even pageable memory is reached in stream order */
};

/* Takes the lock itself. Submits the copy, and waits when CUDA does. */
CUresult copy_submit(const CUDA_MEMCPY3D *shape, CUstream stream, enum copy_mode mode);

CUresult memset_work_create(const CUDA_MEMSET_NODE_PARAMS_v2 *params, struct work **work);
