/* Profiles. A worker serves one process, so its records are that process's own. */
#include "generated/worker.h"
#include "profile/clock.h"
#include "worker/profile/records.h"
#include "worker/profile/timing.h"

CUresult worker_ydStartTiming(struct job *job, unsigned *method)
{
    if (!method)
        return CUDA_ERROR_INVALID_VALUE;
    *method = timing_start();
    return CUDA_SUCCESS;
}

CUresult worker_ydGatherRecords(struct job *job, int last, uint64_t *size, uint64_t *dropped)
{
    if (!size || !dropped)
        return CUDA_ERROR_INVALID_VALUE;
    timing_gather(last);
    records_survey(size, dropped);
    return CUDA_SUCCESS;
}

CUresult worker_ydReadRecords(struct job *job, void *records, size_t size, uint64_t *now)
{
    if (!now || (size && !records) || !records_take(records, size))
        return CUDA_ERROR_INVALID_VALUE;
    *now = clock_now_ns();
    return CUDA_SUCCESS;
}
