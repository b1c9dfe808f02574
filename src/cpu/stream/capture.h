/* Stream capture: turns the work of a set of streams into a graph, and enforces CUDA's rules on what a program may do
 * meanwhile. A call that breaks a rule fails and invalidates the capture, which then yields no graph. */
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

/* For calls that cannot be captured. Each fails if the stream, or any stream of the context, is capturing, and
 * invalidates that capture. */
CUresult capture_forbid(CUstream stream);
CUresult capture_forbid_in_context(CUcontext context, bool blocking_only);

/* For calls that CUDA's manual calls potentially unsafe, such as cuMemAlloc. The capture modes decide whether a capture
 * in progress forbids them: see cuThreadExchangeStreamCaptureMode. */
CUresult capture_check_unsafe(void);

/* Adds a node for `work` after the stream's frontier, and makes that node the frontier. */
CUresult capture_add(CUstream stream, struct work *work);

/* Takes a stream that is being destroyed out of its capture, if it is in one. */
void capture_abandon(CUstream stream);

/* Recording copies the stream's frontier into the event. Waiting adds the event's frontier to the stream's, and brings
 * the stream into the event's capture if it is in none. */
CUresult capture_record_event(CUstream stream, CUevent event);
CUresult capture_wait_event(CUstream stream, CUevent event);

/* Fails for an event that was last recorded in a capture, and invalidates that capture. */
CUresult capture_forbid_event(CUevent event);
