/* Stream capture. state/capture.h follows which streams are capturing. */
#include "client/state/capture.h"
#include "base/log.h"
#include "client/state/context.h"
#include "client/state/graph.h"
#include "client/state/thread.h"
#include "generated/client.h"

/* ---- Beginning and end */

/* The calls of one program thread may run on any of the worker's threads. So a thread-local capture is made global
 * there, and the client marks the calls that it forbids with FRAME_STRICT. */
static CUstreamCaptureMode mode_in_worker(CUstreamCaptureMode mode)
{
    return mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL ? CU_STREAM_CAPTURE_MODE_GLOBAL : mode;
}

static enum call_mode mode_to_begin(CUstream handle, CUstreamCaptureMode mode)
{
    const struct stream *stream = handle ? stream_find(handle) : NULL;
    return stream && !stream->capture && mode <= CU_STREAM_CAPTURE_MODE_RELAXED ? MODE_BY_CLASS : MODE_WAIT;
}

static CUresult note_begun(CUstream handle, struct capture capture, CUresult result)
{
    struct stream *stream = stream_find(handle);
    if (!result && stream)
        capture_begin(stream, capture);
    return result;
}

CUresult client_cuStreamBeginCapture_v2(CUstream hStream, CUstreamCaptureMode mode)
{
    CUresult result = remote_cuStreamBeginCapture_v2_with(OPTIONS(.mode = mode_to_begin(hStream, mode)), hStream,
                                                          mode_in_worker(mode));
    return note_begun(hStream, (struct capture){.mode = mode, .plain = true}, result);
}

CUresult client_cuStreamBeginCaptureToGraph(CUstream hStream, CUgraph hGraph, const CUgraphNode *dependencies,
                                            const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                            CUstreamCaptureMode mode)
{
    const struct graph *graph = graph_find(hGraph);
    bool plain = graph && graph->plain && !graph->shape && !numDependencies;
    CUresult result = remote_cuStreamBeginCaptureToGraph_with(
        OPTIONS(.mode = plain ? mode_to_begin(hStream, mode) : MODE_WAIT), hStream, hGraph, dependencies,
        dependencyData, numDependencies, mode_in_worker(mode));
    if (!result)
        graph_note_change(hGraph);
    return note_begun(hStream, (struct capture){.mode = mode, .graph = hGraph, .plain = plain}, result);
}

CUresult client_cuStreamBeginRecaptureToGraph(CUstream hStream, CUstreamCaptureMode mode, CUgraph hGraph,
                                              CUgraphRecaptureCallback callbackFunc, void *userData)
{
    static atomic_flag said;
    if (callbackFunc) {
        if (!atomic_flag_test_and_set(&said))
            log_warn("cuStreamBeginRecaptureToGraph is not supported with a callback: the server's driver would have "
                     "to call the program in the middle of another call.");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    CUresult result = remote_cuStreamBeginRecaptureToGraph(hStream, mode_in_worker(mode), hGraph, NULL, userData);
    if (!result)
        graph_note_change(hGraph);
    result = note_begun(hStream, (struct capture){.mode = mode, .graph = hGraph}, result);
    /* Any call may now fail for not matching the graph, so none can be posted. */
    if (!result)
        capture_doubt();
    return result;
}

CUresult client_cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    struct stream *stream = stream_find(hStream);
    bool began = stream && stream->capture == &stream->begun;
    struct capture capture = began ? stream->begun : (struct capture){0};
    bool wrong_thread = began && capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture.thread != &this_thread;
    CUgraph graph = capture.graph;
    struct call_options options = {.mode = capture.plain ? MODE_POST : MODE_WAIT, .handle_given = graph};
    CUresult result = remote_cuStreamEndCapture_with(options, hStream, &graph);
    if (began)
        capture_end(stream);
    struct graph *captured = result ? NULL : graph_find(graph);
    if (captured)
        *captured = (struct graph){.plain = capture.plain, .shape = capture.shape};
    if (captured && !capture.graph)
        graph_note_created();
    /* Ending a capture from the wrong thread does end it, but gives no graph. */
    if (wrong_thread && !result && !capture.graph)
        (void)client_cuGraphDestroy(graph);
    result = wrong_thread ? CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD : result;
    if (phGraph)
        *phGraph = result ? NULL : graph;
    return result;
}

/* ---- Questions */

CUresult client_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    if (!mode || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    CUstreamCaptureMode before = this_thread.capture_mode;
    this_thread.capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

static bool status_is_known(const struct stream *stream)
{
    return stream && context_is_usable(stream->context) && capture_allows_posting(stream);
}

CUresult client_cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    const struct stream *stream = stream_find(hStream);
    if (!captureStatus || !status_is_known(stream))
        return remote_cuStreamIsCapturing(hStream, captureStatus);
    *captureStatus = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult client_cuStreamGetCaptureInfo_v3(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                          cuuint64_t *id_out, CUgraph *graph_out, const CUgraphNode **dependencies_out,
                                          const CUgraphEdgeData **edgeData_out, size_t *numDependencies_out)
{
    const struct stream *stream = stream_find(hStream);
    struct capture *capture = stream ? stream->capture : NULL;
    CUresult result = client_cuStreamIsCapturing(hStream, captureStatus_out);
    if (result)
        return result;
    if (id_out)
        *id_out = capture ? capture->id : 0;
    CUgraph graph = NULL;
    const CUgraphNode *dependencies = NULL;
    const CUgraphEdgeData *edges = NULL;
    size_t count = 0;
    if (capture && (graph_out || dependencies_out || edgeData_out || numDependencies_out)) {
        result = remote_cuStreamGetCaptureInfo_v3(hStream, captureStatus_out, NULL, &graph, &dependencies,
                                                  edgeData_out ? &edges : NULL, &count);
        if (result)
            return result;
        if (graph && !capture->graph)
            graph_note_created();
        capture->graph = graph ? graph : capture->graph;
        capture->plain = false;
    }
    if (graph_out)
        *graph_out = graph;
    if (dependencies_out)
        *dependencies_out = dependencies;
    if (edgeData_out)
        *edgeData_out = edges;
    if (numDependencies_out)
        *numDependencies_out = count;
    return CUDA_SUCCESS;
}

CUresult client_cuStreamUpdateCaptureDependencies_v2(CUstream hStream, CUgraphNode *dependencies,
                                                     const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                                     unsigned int flags)
{
    const struct stream *stream = stream_find(hStream);
    if (stream && stream->capture)
        stream->capture->plain = false;
    return remote_cuStreamUpdateCaptureDependencies_v2(hStream, dependencies, dependencyData, numDependencies, flags);
}

CUresult client_cuStreamBeginCapture(CUstream hStream)
{
    return client_cuStreamBeginCapture_v2(hStream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult client_cuStreamGetCaptureInfo_v2(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                          cuuint64_t *id_out, CUgraph *graph_out, const CUgraphNode **dependencies_out,
                                          size_t *numDependencies_out)
{
    return client_cuStreamGetCaptureInfo_v3(hStream, captureStatus_out, id_out, graph_out, dependencies_out, NULL,
                                            numDependencies_out);
}

CUresult client_cuStreamGetCaptureInfo(CUstream hStream, CUstreamCaptureStatus *captureStatus_out, cuuint64_t *id_out)
{
    return client_cuStreamGetCaptureInfo_v3(hStream, captureStatus_out, id_out, NULL, NULL, NULL, NULL);
}

CUresult client_cuStreamUpdateCaptureDependencies(CUstream hStream, CUgraphNode *dependencies, size_t numDependencies,
                                                  unsigned int flags)
{
    return client_cuStreamUpdateCaptureDependencies_v2(hStream, dependencies, NULL, numDependencies, flags);
}
