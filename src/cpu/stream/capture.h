/* Stream capture: turns the work of a set of streams into a graph, and holds the rules on what is allowed meanwhile. */
#pragma once

#include "cpu/core/task.h"

struct capture;

/* The nodes that a capturing stream's next node will depend on. */
struct frontier {
    CUgraphNode *nodes;
    CUgraphEdgeData *data;
    size_t count;
};

void frontier_clear(struct frontier *frontier);

/* Fails if the stream's capture is invalid, or if it is the legacy stream and would wait for a capturing one. */
CUresult capture_check_stream(CUstream stream);

/* For calls that cannot be captured: these invalidate each capture that they fail for. */
CUresult capture_forbid(CUstream stream);
CUresult capture_forbid_in_context(CUcontext context, bool blocking_only);

/* For calls that CUDA calls potentially unsafe, which the capture modes govern. */
CUresult capture_check_unsafe(void);

CUresult capture_add(CUstream stream, struct work *work);

/* Takes a stream that is being destroyed out of its capture, if it is in one. */
void capture_abandon(CUstream stream);

/* Invalidates the capture into a graph that is being destroyed with its parent. */
void capture_lose_graph(CUgraph graph);

CUresult capture_record_event(CUstream stream, CUevent event);
CUresult capture_wait_event(CUstream stream, CUevent event);

/* Fails for an event that was last recorded in a capture, and invalidates that. */
CUresult capture_forbid_event(CUevent event);
