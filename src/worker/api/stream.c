/* Streams. */
#include "base/pace.h"
#include "generated/worker.h"
#include "worker/api/wait.h"
#include "worker/core/activity.h"
#include "worker/core/commands.h"
#include "worker/core/context.h"
#include "worker/core/job.h"
#include "worker/core/outbox.h"
#include "worker/queue/depth.h"
#include "worker/sync/completion.h"
#include "worker/sync/gate.h"

CUresult worker_cuStreamCreateWithPriority(struct job *job, CUstream *phStream, unsigned int flags, int priority)
{
    job->attachment = depth_create(flags);
    return job->attachment ? driver.cuStreamCreateWithPriority(phStream, flags, priority) : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult wait_for_stream(struct job *job)
{
    return wait_conclude(driver.cuStreamSynchronize(job->deferred.target));
}

static CUresult wait_for_marker(struct job *job)
{
    CUresult result = driver.cuEventSynchronize(job->deferred.target);
    driver.cuEventDestroy_v2(job->deferred.target);
    return wait_conclude(result);
}

CUresult worker_ydWaitStream(struct job *job, CUstream stream)
{
    CUresult result;
    for (int64_t since = pace_now_us(); (result = driver.cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY;) {
        if (wait_pause(since))
            continue;
        /* The helper waits for an event, so as not to wait for work that later calls add to the stream. In the legacy
         * stream an event would make other streams wait, so there it waits for the stream. */
        CUevent marker;
        if (stream && context_mark(job_stream_context(job, stream), stream, &marker) == CUDA_SUCCESS)
            return job_defer(job, (struct deferred){wait_for_marker, marker});
        return job_defer(job, (struct deferred){wait_for_stream, stream});
    }
    /* Only a real wait makes the driver flush printf and report assertions. */
    CUresult waited = driver.cuStreamSynchronize(stream);
    return wait_conclude(result ? result : waited);
}

/* The second wait comes after all work has been seen done, so it flushes the printf and reports the faults of all. */
CUresult worker_ydWaitAndSurvey(struct job *job, CUstream stream, uint64_t context, uint64_t sequence)
{
    CUresult result = worker_ydWaitStream(job, stream);
    if (result || commands_have_backlog() || activity_poll(true))
        return result;
    result = wait_conclude(driver.cuStreamSynchronize(stream));
    if (!result)
        outbox_put(MESSAGE_CONTEXT_DONE, context, sequence, NULL, 0);
    return result;
}

/* This holds the dispatcher, which is its purpose; see queue/settle.h. */
CUresult worker_ydSettle(struct job *job, CUstream stream)
{
    return driver.cuStreamSynchronize(stream);
}

CUresult worker_ydQueryStream(struct job *job, CUstream stream, uint64_t sequence)
{
    /* The backlog has answered already that the stream is not ready. */
    if (!job->frame.detail)
        return completion_stream(job, stream, sequence);
    CUresult result = driver.cuStreamQuery(stream);
    if (result != CUDA_ERROR_NOT_READY)
        return wait_conclude(result ? result : driver.cuStreamSynchronize(stream));
    result = completion_stream(job, stream, sequence);
    return result ? result : CUDA_ERROR_NOT_READY;
}

CUresult worker_ydWatchStream(struct job *job, CUstream stream, uint64_t sequence)
{
    if (context_is_capturing(stream))
        return CUDA_SUCCESS;
    CUresult result = completion_stream(job, stream, sequence);
    completion_poll();
    return result;
}

CUresult worker_ydMarkStream(struct job *job, CUstream stream)
{
    CUevent marker;
    CUresult result = context_mark(job_stream_context(job, stream), stream, &marker);
    return result ? result : driver.cuEventDestroy_v2(marker);
}

CUresult worker_cuStreamDestroy_v2(struct job *job, CUstream hStream)
{
    if (job->stream)
        activity_forget_stream(job_stream_context(job, hStream), hStream);
    return driver.cuStreamDestroy_v2(hStream);
}

CUresult worker_ydAwaitGate(struct job *job, CUstream stream, uint32_t gate)
{
    return gate_is_open(gate) ? CUDA_SUCCESS : gate_hold_stream(job_stream_context(job, stream), stream, gate);
}
