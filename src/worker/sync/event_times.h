/* Keeps the times of events that were recorded before a process was moved.
 *
 * The new worker records each of them again, and after them a *reference* event in each context. An event that the
 * driver puts no later than the reference has not been recorded since, so its time is the one that came with it. */
#pragma once

#include "worker/core/object.h"

struct carried_event {
    uint64_t handle;
    uint64_t is_timed; /* otherwise it only has no work left to wait for */
    double time_ms;    /* negative: it counts from the moment of the listing */
};

/* These two are for an idle device. The first appends a carried_event for each that is complete. */
CUresult event_times_list(struct buffer *out);
CUresult event_times_take_over(const struct carried_event *events, size_t count);

/* Stands for cuEventElapsedTime. Either event may be null. Only the dispatcher may call it. */
CUresult event_times_measure(const struct object *start, const struct object *end, float *milliseconds);
