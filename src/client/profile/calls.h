/* Observes the exported calls, for --profile and for a profiler in the program. The generated exports put these two
 * around a call if observing() is true. */
#pragma once

#include "client/state/observed.h"

/* The caller has filled in the first four fields, and zeroed the rest. */
void calls_enter(struct observed_call *call);

/* Returns `result`. */
CUresult calls_leave(struct observed_call *call, CUresult result);

struct call_observer {
    void (*enter)(struct observed_call *call);
    void (*leave)(struct observed_call *call, CUresult result);
};

/* Null for none. An observer may see the end of a call whose beginning it has not. */
void calls_set_observer(const struct call_observer *observer);

/* The id that the next call will get. */
uint32_t calls_next_id(void);
