/* Events. */
#include "account/account.h"
#include "base/pace.h"
#include "generated/worker.h"
#include "worker/api/shareable.h"
#include "worker/api/wait.h"
#include "worker/core/job.h"
#include "worker/core/seal.h"
#include "worker/sync/completion.h"
#include "worker/sync/event_times.h"

#include <sys/mman.h>
#include <unistd.h>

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
    const uint64_t *handles = job->request.handles;
    return wait_conclude(
        event_times_measure(object_find(handles[1], KIND_EVENT), object_find(handles[2], KIND_EVENT), pMilliseconds));
}

/* ---- IPC. Programs hold on to handles from before a move. The start of such a handle serves as the reference of an
 * export, a file that holds this driver's handle for the event. */

static CUresult publish_successor(const struct job *job, const CUipcEventHandle *old, const CUipcEventHandle *successor)
{
    yd_export_ref ref;
    memcpy(&ref, old, sizeof ref);
    int fd = memfd_create("event", MFD_CLOEXEC);
    if (fd >= 0 && write(fd, successor, sizeof *successor) == sizeof *successor)
        return shareable_publish(job, &fd, 1, NULL, &ref);
    if (fd >= 0)
        close(fd);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

static bool fetch_successor(const struct job *job, CUipcEventHandle *handle)
{
    yd_export_ref ref;
    memcpy(&ref, handle, sizeof ref);
    int fd;
    if (!shareable_fetch(job, &ref, &fd, 1))
        return false;
    bool is_read = pread(fd, handle, sizeof *handle, 0) == sizeof *handle;
    close(fd);
    return is_read;
}

CUresult worker_cuIpcGetEventHandle(struct job *job, CUipcEventHandle *pHandle, CUevent event)
{
    account_note_export();
    bool is_replay = pHandle && job_is_replay(job);
    CUipcEventHandle successor = {0};
    CUresult result = driver.cuIpcGetEventHandle(is_replay ? &successor : pHandle, event);
    if (result)
        return result;
    if (is_replay)
        return publish_successor(job, pHandle, &successor);
    seal_encrypt(pHandle, sizeof *pHandle);
    return CUDA_SUCCESS;
}

CUresult worker_cuIpcOpenEventHandle(struct job *job, CUevent *phEvent, CUipcEventHandle handle)
{
    if (!fetch_successor(job, &handle))
        seal_decrypt(&handle, sizeof handle);
    return driver.cuIpcOpenEventHandle(phEvent, handle);
}
