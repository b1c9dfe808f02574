/* Events. An event refers to the task at which it was last recorded or, if that was during a capture, to the nodes that
 * the stream had reached. */
#pragma once

#include "cpu/core/object.h"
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

/* Brings an interprocess event's task up to the latest record by any process. Call it before reading the task. */
CUresult event_refresh(CUevent event);

/* Records the event at `task`, replacing its earlier record. Null makes it an event that was never recorded. */
void event_set_task(CUevent event, struct task *task);

/* cuEventRecordWithFlags, for a caller that has the lock and a checked stream. */
CUresult event_record(CUevent event, CUstream stream, unsigned flags);

/* The work of a graph node that records or waits for the event. */
CUresult event_work_create(CUgraphNodeType type, CUevent event, struct work **work);
