/* Stream capture. */
#include "generated/worker.h"
#include "worker/core/job.h"

/* When a capture fails, the driver destroys its graph. If cuStreamGetCaptureInfo has given the client a handle for that
 * graph, the handle must end too. */
CUresult worker_cuStreamEndCapture(struct job *job, CUstream hStream, CUgraph *phGraph)
{
    CUresult result = driver.cuStreamEndCapture(hStream, phGraph);
    uint64_t handle = job->request.handles[1];
    struct object *shown = handle_index(handle) >= HANDLE_WORKER_FIRST ? object_find(handle, KIND_GRAPH) : NULL;
    if (shown && !shown->owner &&
        (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED || result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED))
        object_release(shown, true);
    return result;
}

CUresult worker_cuStreamBeginRecaptureToGraph(struct job *job, CUstream hStream, CUstreamCaptureMode mode,
                                              CUgraph hGraph, CUgraphRecaptureCallback callbackFunc, void *userData)
{
    if (callbackFunc)
        return CUDA_ERROR_INVALID_VALUE; /* a function of the client's cannot be called here */
    return driver.cuStreamBeginRecaptureToGraph(hStream, mode, hGraph, NULL, NULL);
}
