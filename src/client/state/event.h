/* What the client knows of an event. The worker pushes the completion of each recording, so a query is a local read. */
#pragma once

#include "client/state/object.h"
#include "client/state/stream.h"

struct event {
    struct context *context;
    _Atomic uint64_t recorded, completed; /* counts of its recordings */
    _Atomic uint64_t epoch;               /* progress_epoch() when it was last recorded or asked about */
    uint64_t capture_id;                  /* if it was last recorded in a capture */
    CUstream captured_in;
    struct kernel_clock kernels;
    bool untracked; /* something other than cuEventRecord can record it */
    bool shared;    /* with another process */
};

OBJECT_STATE(event_state, struct event)

static inline struct event *event_find(CUevent handle)
{
    return event_state(object_find(handle, KIND_EVENT));
}

/* For an event that a graph, a launch or another process can record: from now on only the driver knows its state. */
static inline void event_untrack(CUevent handle)
{
    struct event *event = event_find(handle);
    if (event)
        event->untracked = true;
}
