/* Pushes completions to the client, so that its queries need no round trip. Whatever the finished work has written to
 * the client's memory goes first, and no completion goes before one that it implies. */
#pragma once

#include "worker/name.h"

/* Records the event in the call's stream, and pushes `sequence`, unless that is 0, once it has happened. */
CUresult watch_record(struct name *event, CUstream stream, unsigned flags, uint64_t sequence);

/* Must come before the event is destroyed. */
void watch_forget(struct name *event);

/* Pushes `sequence` once the present work of the call's stream is done. */
CUresult watch_stream(CUstream stream, uint64_t sequence);

/* `act` runs where news would be pushed, and must not wait. `release` follows, also if the time never comes. */
struct reaction {
    void (*act)(struct reaction *self);
    void (*release)(struct reaction *self);
};

/* Takes over `marker`, the last event recorded in the call's stream, and reacts once it has happened. */
void watch_then(CUevent marker, CUstream stream, struct reaction *reaction);

/* Has the notifier look after the deliveries that are under way. */
void watch_wake(void);

/* Puts all that is done by now in the outbox. It comes before any reply that tells of progress. */
void watch_sweep(void);

/* Sends what has happened, for a thread with time to spare. */
void watch_poll(void);

void watch_drop_context(CUcontext context);
