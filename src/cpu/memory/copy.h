/* Copies as work, for streams and graph nodes. Every form of copy is first rewritten as a CUDA_MEMCPY3D. */
#pragma once

#include "cpu/core/task.h"

/* A copy or memset up to this size is done at once, under the lock, because that is quicker than waking a thread. */
enum { INLINE_BYTES = 16 * 1024 };

CUresult copy_work_create(const CUDA_MEMCPY3D *shape, CUcontext context, struct work **work);

enum copy_mode {
    COPY_SYNC,
    COPY_ASYNC,
    COPY_ASYNC_READ_NOW, /* the source is read before the call returns, pinned or not */
    COPY_IN_ORDER,       /* never waits: even pageable memory is read and written in stream order */
};

/* Submits the copy, and waits for it in the cases where CUDA does. Call it without the lock. */
CUresult copy_submit(const CUDA_MEMCPY3D *shape, CUstream stream, enum copy_mode mode);
