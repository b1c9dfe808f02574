/* The pace of a pump: a thread that scans for flags while work runs. It looks at small regions often, and at all of
 * them as seldom as their cost demands. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pump {
    int64_t changed_us;   /* when a scan last found anything */
    int64_t full_due_us;  /* when the next scan of all regions is due */
    int64_t began_cpu_us; /* the thread's processor time when this turn began */
    bool full;            /* this turn is such a scan */
};

/* For when work begins, and so flags may soon change. */
void pump_restart(struct pump *pump);

/* Returns whether this turn should scan all regions. */
bool pump_begin_turn(struct pump *pump);

/* Returns how many microseconds to sleep before the next. */
int64_t pump_end_turn(struct pump *pump, bool changed);
