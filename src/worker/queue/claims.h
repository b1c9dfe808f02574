/* What a call must not overtake. A call that waits in the backlog is, to the program, work that its stream has not yet
 * started, so a later call may pass it unless the driver would have related the two when it took them. Each call
 * therefore claims what it relates to, alone or shared with others, and calls whose claims conflict keep their order.
 */
#pragma once

#include "worker/core/job.h"

struct claim {
    uint64_t key; /* never 0 */
    bool exclusive;
};

enum claim_scope {
    SCOPE_OWN,    /* it follows only the calls that its claims conflict with */
    SCOPE_DEVICE, /* and all earlier work on the current context's device */
    SCOPE_ALL,    /* and all earlier calls that were posted or are work */
};

struct claims {
    struct buffer list; /* of struct claim, with no key twice */
    enum claim_scope scope;
    uint64_t stream;   /* see job_stream_handle; 0 if the call has no place in a stream */
    CUcontext context; /* that stream's, or else the calling thread's */
};

/* Fills in `claims`, whose list it reuses. The frame can still be read afterwards. Ends the worker if it is
 * malformed. */
void claims_of_frame(struct claims *claims, struct frame *frame);

/* The same for what is left of a paused job. */
void claims_of_rest(struct claims *claims, const struct job *job);

/* The key that a call claims alone if it records this event. */
uint64_t claims_key_of_event(uint64_t handle);

/* Call it for every job that has been read. */
void claims_observe(const struct job *job);
