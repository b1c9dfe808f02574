/* The client's part in a standstill, and the call that rebuilds a heap. */
#include "generated/worker.h"
#include "worker/core/job.h"
#include "worker/move/heap.h"
#include "worker/move/standstill.h"

CUresult worker_ydPause(struct job *job, uint64_t attempt)
{
    standstill_note_marker(attempt);
    return CUDA_SUCCESS;
}

/* A failure does not end the move. Its last round tries again, and checks the heap in any case. */
CUresult worker_ydMakeHeap(struct job *job, CUdeviceptr address)
{
    if (!job_is_replay(job))
        return CUDA_ERROR_NOT_SUPPORTED;
    heap_make(job->frame.subject, address);
    return CUDA_SUCCESS;
}
