/* Events: each names the task that was last recorded in it, or a point in a capture. */
#pragma once

#include "cpu/stream/capture.h"

struct CUevent_st {
    struct object object;
    CUcontext context;
    unsigned flags;
    struct task *task;   /* null until it is recorded */
    uint64_t capture_id; /* of the capture that it was last recorded in, or 0 */
    struct frontier frontier;
    struct shared_event *shared; /* null unless it has, or came from, an interprocess handle */
};

CUresult event_create(CUcontext context, unsigned flags, CUevent *event);
void event_set_task(CUevent event, struct task *task);
CUresult event_record(CUevent event, CUstream stream, unsigned flags);

/* Describes a graph node that records or waits for the event. */
CUresult event_work_create(CUgraphNodeType type, CUevent event, struct work **work);
