/* The client's part in a standstill. */
#include "generated/worker.h"
#include "worker/move/standstill.h"

CUresult worker_ydPause(struct job *job, uint64_t attempt)
{
    standstill_note_marker(attempt);
    return CUDA_SUCCESS;
}
