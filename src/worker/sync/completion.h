/* Tells the client when events and streams have finished, so that its queries need no round trip. Whatever the finished
 * work has written to the client's memory is sent first, and no completion is sent before one that it implies. A
 * notifier thread polls for them. */
#pragma once

#include "worker/core/job.h"

/* Records the event in the call's stream, and pushes `sequence`, unless that is 0, once it has happened. */
CUresult completion_record(const struct job *job, struct object *event, CUstream stream, unsigned flags,
                           uint64_t sequence);

/* Stops following the event. Call it before the event is destroyed. */
void completion_forget(struct object *event);

/* Pushes `sequence` once the present work of the call's stream is done. */
CUresult completion_stream(const struct job *job, CUstream stream, uint64_t sequence);

/* What to do in place of telling the client. `act` runs under this module's lock, and must not wait. `release` follows
 * it, and is also called if the event never happens. */
struct reaction {
    void (*act)(struct reaction *self);
    void (*release)(struct reaction *self);
};

/* Takes over `marker`, the last event recorded in the call's stream, and reacts once it has happened. */
void completion_then(const struct job *job, CUevent marker, CUstream stream, struct reaction *reaction);

/* Wakes the notifier, which also sweeps inline copies. Call it after queueing one. */
void completion_wake(void);

/* Puts all finished copies, changed memory and completions in the outbox. Call it before any reply from which the
 * client can conclude that work has finished. */
void completion_sweep(void);

/* Polls once and sends what has finished, sooner than the notifier would. */
void completion_poll(void);

void completion_drop_context(CUcontext context);
