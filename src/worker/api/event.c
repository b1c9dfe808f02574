/* Events. */
#include "base/pace.h"
#include "generated/worker.h"
#include "worker/api/wait.h"
#include "worker/core/job.h"
#include "worker/core/seal.h"
#include "worker/sync/completion.h"

static CUresult wait_for_event(struct job *job)
{
    return wait_conclude(driver.cuEventSynchronize(job->deferred.target));
}

CUresult worker_ydWaitEvent(struct job *job, CUevent event)
{
    for (int64_t since = pace_now_us(); driver.cuEventQuery(event) == CUDA_ERROR_NOT_READY;)
        if (!wait_pause(since))
            return job_defer(job, (struct deferred){wait_for_event, event});
    return wait_conclude(driver.cuEventSynchronize(event));
}

CUresult worker_ydRecordEvent(struct job *job, CUevent event, CUstream stream, unsigned flags, uint64_t sequence)
{
    return completion_record(job, event ? job->origin.subject : NULL, stream, flags, sequence);
}

CUresult worker_cuEventDestroy_v2(struct job *job, CUevent hEvent)
{
    completion_forget(job->origin.subject);
    return driver.cuEventDestroy_v2(hEvent);
}

CUresult worker_cuEventQuery(struct job *job, CUevent hEvent)
{
    CUresult result = driver.cuEventQuery(hEvent);
    return wait_conclude(result ? result : driver.cuEventSynchronize(hEvent));
}

CUresult worker_cuEventElapsedTime_v2(struct job *job, float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    if (!DRIVER_HAS(cuEventElapsedTime_v2))
        return wait_conclude(driver.cuEventElapsedTime(pMilliseconds, hStart, hEnd));
    return wait_conclude(driver.cuEventElapsedTime_v2(pMilliseconds, hStart, hEnd));
}

CUresult worker_cuIpcGetEventHandle(struct job *job, CUipcEventHandle *pHandle, CUevent event)
{
    CUresult result = driver.cuIpcGetEventHandle(pHandle, event);
    if (!result)
        seal_encrypt(pHandle, sizeof *pHandle);
    return result;
}

CUresult worker_cuIpcOpenEventHandle(struct job *job, CUevent *phEvent, CUipcEventHandle handle)
{
    seal_decrypt(&handle, sizeof handle);
    return driver.cuIpcOpenEventHandle(phEvent, handle);
}
