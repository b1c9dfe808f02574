#include "cpu/stream/capture.h"

#include "cpu/core/graph.h"
#include "cpu/stream/event.h"
#include "cpu/stream/stream.h"

#include <stdlib.h>

struct capture {
    uint64_t id;
    uint64_t thread; /* the thread that began it */
    CUstreamCaptureMode mode;
    CUgraph graph;
    bool owns_graph;
    bool invalidated;
    CUstream origin;
    struct pointers streams;
    LIST_ENTRY(capture) in_list;
};

static LIST_HEAD(, capture) captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void frontier_clear(struct frontier *frontier)
{
    free(frontier->nodes);
    free(frontier->data);
    *frontier = (struct frontier){0};
}

static CUresult frontier_add(struct frontier *frontier, const CUgraphNode *nodes, const CUgraphEdgeData *data,
                             size_t count)
{
    if (!count)
        return CUDA_SUCCESS;
    CUgraphNode *more_nodes = reallocarray(frontier->nodes, frontier->count + count, sizeof *more_nodes);
    if (more_nodes)
        frontier->nodes = more_nodes;
    CUgraphEdgeData *more_data = reallocarray(frontier->data, frontier->count + count, sizeof *more_data);
    if (more_data)
        frontier->data = more_data;
    if (!more_nodes || !more_data)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < frontier->count && frontier->nodes[at] != nodes[i])
            at++;
        frontier->nodes[at] = nodes[i];
        frontier->data[at] = data ? data[i] : (CUgraphEdgeData){0};
        frontier->count += at == frontier->count;
    }
    return CUDA_SUCCESS;
}

/* A capture into a child graph loses that graph if the parent is destroyed, and is invalid from then on. */
static bool is_invalid(const struct capture *capture)
{
    return capture->invalidated || !capture->graph;
}

static CUresult invalidate(struct capture *capture, CUresult reason)
{
    capture->invalidated = true;
    return reason;
}

static bool involves(const struct capture *capture, CUcontext context, bool blocking_only)
{
    for (size_t i = 0; i < capture->streams.count; i++) {
        CUstream stream = capture->streams.items[i];
        if (stream->context == context && (!blocking_only || stream_is_blocking(stream)))
            return true;
    }
    return false;
}

CUresult capture_forbid_in_context(CUcontext context, bool blocking_only)
{
    CUresult result = CUDA_SUCCESS;
    for (struct capture *capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, in_list)) {
        if (involves(capture, context, blocking_only))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

CUresult capture_check_stream(CUstream stream)
{
    if (stream_is_legacy(stream) && capture_forbid_in_context(stream->context, true) != CUDA_SUCCESS)
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    return stream->capture && is_invalid(stream->capture) ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult capture_forbid(CUstream stream)
{
    return stream->capture ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

CUresult capture_check_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return result;
    for (struct capture *capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, in_list)) {
        bool own = capture->thread == driver_thread_id() && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        if (own || (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

CUresult capture_add(CUstream stream, struct work *work)
{
    struct frontier *frontier = &stream->frontier;
    CUgraphNode node;
    CUresult result = graph_add(stream->capture->graph, work, frontier->nodes, frontier->data, frontier->count, &node);
    if (result == CUDA_SUCCESS) {
        frontier->count = 0;
        result = frontier_add(frontier, &node, NULL, 1);
    }
    return result ? invalidate(stream->capture, result) : CUDA_SUCCESS;
}

static CUresult join(struct capture *capture, CUstream stream)
{
    TRY(pointers_append(&capture->streams, stream));
    stream->capture = capture;
    return CUDA_SUCCESS;
}

static void leave(CUstream stream)
{
    pointers_remove(&stream->capture->streams, stream);
    frontier_clear(&stream->frontier);
    stream->capture = NULL;
}

static void capture_end(struct capture *capture, bool keep_graph)
{
    for (size_t i = capture->streams.count; i-- > 0;)
        leave(capture->streams.items[i]);
    pointers_clear(&capture->streams);
    LIST_REMOVE(capture, in_list);
    if (capture->graph) {
        capture->graph->capture_slot = NULL;
        if (capture->owns_graph && !keep_graph)
            graph_destroy(capture->graph);
    }
    free(capture);
}

void capture_abandon(CUstream stream)
{
    if (stream->capture && stream->capture->origin == stream)
        capture_end(stream->capture, false);
    else if (stream->capture)
        leave(stream);
}

static struct capture *capture_of(CUevent event)
{
    for (struct capture *capture = LIST_FIRST(&captures); capture; capture = LIST_NEXT(capture, in_list)) {
        if (capture->id == event->capture_id)
            return capture;
    }
    return NULL;
}

CUresult capture_record_event(CUstream stream, CUevent event)
{
    event_set_task(event, NULL);
    event->capture_id = stream->capture->id;
    return frontier_add(&event->frontier, stream->frontier.nodes, stream->frontier.data, stream->frontier.count);
}

CUresult capture_wait_event(CUstream stream, CUevent event)
{
    if (!event->capture_id)
        return event->task ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION) : CUDA_SUCCESS;
    struct capture *capture = capture_of(event);
    REQUIRE(capture);
    if (is_invalid(capture))
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (stream_is_legacy(stream))
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture)
        TRY(join(capture, stream));
    else if (stream->capture != capture)
        return invalidate(capture, invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    return frontier_add(&stream->frontier, event->frontier.nodes, event->frontier.data, event->frontier.count);
}

CUresult capture_forbid_event(CUevent event)
{
    if (!event->capture_id)
        return CUDA_SUCCESS;
    struct capture *capture = capture_of(event);
    return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count)
{
    REQUIRE(nodes || !count);
    for (size_t i = 0; i < count; i++)
        REQUIRE(object_is(nodes[i], OBJECT_NODE) && nodes[i]->graph == graph);
    return CUDA_SUCCESS;
}

/* Starts a capture into `graph`, or into a new graph if that is null. */
static CUresult begin(CUstream stream, CUgraph graph, CUstreamCaptureMode mode)
{
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (stream_is_legacy(stream))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture || (graph && graph->capture_slot))
        return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = malloc(sizeof *capture);
    if (!capture)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *capture = (struct capture){.id = driver_new_id(),
                                .thread = driver_thread_id(),
                                .mode = mode,
                                .graph = graph,
                                .owns_graph = !graph,
                                .origin = stream};
    LIST_INSERT_HEAD(&captures, capture, in_list);
    if ((!graph && graph_create(&capture->graph) != CUDA_SUCCESS) || join(capture, stream) != CUDA_SUCCESS) {
        capture_end(capture, false);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    capture->graph->capture_slot = &capture->graph;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    STREAM_ENTER(stream);
    return begin(stream, NULL, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *data, size_t count, CUstreamCaptureMode mode)
{
    STREAM_ENTER(stream);
    REQUIRE(object_is(graph, OBJECT_GRAPH));
    TRY(check_nodes(graph, after, count));
    TRY(begin(stream, graph, mode));
    return frontier_add(&stream->frontier, after, data, count);
}

/* Sets `joined`, by node index, for the origin stream's frontier and every node that it depends on. */
static CUresult mark_joined(const struct capture *capture, bool *joined, struct pointers *order)
{
    const struct frontier *frontier = &capture->origin->frontier;
    TRY(check_nodes(capture->graph, frontier->nodes, frontier->count));
    TRY(graph_sort(capture->graph, order));
    for (size_t i = 0; i < frontier->count; i++)
        joined[frontier->nodes[i]->index] = true;
    for (size_t i = order->count; i-- > 0;) {
        CUgraphNode node = order->items[i];
        for (size_t j = 0; j < node->inputs.count && joined[node->index]; j++)
            joined[edge_at(&node->inputs, j)->from->index] = true;
    }
    return CUDA_SUCCESS;
}

/* A capture can end only if the origin stream waits for the last work of every other stream in it. */
static CUresult check_joined(const struct capture *capture)
{
    struct pointers order = {0};
    bool *joined = calloc(capture->graph->nodes.count + 1, sizeof *joined);
    CUresult result = joined ? mark_joined(capture, joined, &order) : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < capture->streams.count && !result; i++) {
        const struct frontier *frontier = &((CUstream)capture->streams.items[i])->frontier;
        result = check_nodes(capture->graph, frontier->nodes, frontier->count);
        for (size_t j = 0; j < frontier->count && !result; j++)
            if (!joined[frontier->nodes[j]->index])
                result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    }
    pointers_clear(&order);
    free(joined);
    return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    STREAM_ENTER(stream);
    struct capture *capture = stream->capture;
    if (graph)
        *graph = NULL;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != driver_thread_id())
        result = CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    else
        result = is_invalid(capture) ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : check_joined(capture);
    bool keep = graph && result == CUDA_SUCCESS;
    if (keep)
        *graph = capture->graph;
    capture_end(capture, keep);
    return result;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **nodes, const CUgraphEdgeData **data, size_t *count)
{
    STREAM_ENTER(stream);
    REQUIRE(status && (nodes || !data));
    for (struct capture *other = LIST_FIRST(&captures); other; other = LIST_NEXT(other, in_list)) {
        if (stream_is_legacy(stream) && involves(other, stream->context, true))
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    const struct capture *capture = stream->capture;
    if (!capture || is_invalid(capture)) {
        *status = capture ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_NONE;
        return CUDA_SUCCESS;
    }
    *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (id)
        *id = capture->id;
    if (graph)
        *graph = capture->graph;
    if (nodes)
        *nodes = stream->frontier.nodes;
    if (data)
        *data = stream->frontier.data;
    if (count)
        *count = stream->frontier.count;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return cuStreamGetCaptureInfo(stream, status, NULL, NULL, NULL, NULL, NULL);
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, const CUgraphEdgeData *data,
                                           size_t count, unsigned flags)
{
    STREAM_ENTER_WORK(stream);
    REQUIRE(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    TRY(check_nodes(stream->capture->graph, nodes, count));
    /* The arguments may point into the present frontier, so the new one is built beside it. */
    struct frontier *old = &stream->frontier, fresh = {0};
    CUresult result = frontier_add(&fresh, old->nodes, old->data, flags ? 0 : old->count);
    if (result == CUDA_SUCCESS)
        result = frontier_add(&fresh, nodes, data, count);
    frontier_clear(old);
    *old = fresh;
    return result ? invalidate(stream->capture, result) : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
