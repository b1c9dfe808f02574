#include "mirror/pump.h"

#include "base/pace.h"

#include <sys/param.h>

enum {
    /* A pump rests this many times as long as it has worked: less if it found anything, since an answer often follows.
     */
    REST_FACTOR = 20,
    REST_FACTOR_AFTER_CHANGE = 3,
    SHORTEST_NAP_US = 50,
    LONGEST_NAP_US = 2000,
    SHORTEST_PERIOD_US = 5000, /* between scans of all regions */
    LONGEST_PERIOD_US = 50000,
};

void pump_restart(struct pump *pump)
{
    pump->changed_us = pace_now_us();
    pump->full_due_us = MAX(pump->full_due_us, pump->changed_us + SHORTEST_PERIOD_US);
}

bool pump_begin_turn(struct pump *pump)
{
    pump->began_cpu_us = pace_worked_us();
    return pump->full = pace_now_us() >= pump->full_due_us;
}

/* The rest follows the processor time, not the wall time, so that a pump on a crowded machine does not fall behind. The
 * longer nothing has changed, the longer it waits, so that the delay stays a small part of the time already waited. */
int64_t pump_end_turn(struct pump *pump, bool changed)
{
    int64_t now = pace_now_us(),
            rest = (pace_worked_us() - pump->began_cpu_us) * (changed ? REST_FACTOR_AFTER_CHANGE : REST_FACTOR);
    if (changed)
        pump->changed_us = now;
    int64_t quiet = (now - pump->changed_us) / 16;
    if (pump->full)
        pump->full_due_us = now + MAX(rest, MIN(MAX(quiet, SHORTEST_PERIOD_US), LONGEST_PERIOD_US));
    int64_t nap = MIN(MAX(quiet, SHORTEST_NAP_US), LONGEST_NAP_US);
    return pump->full || changed ? nap : MAX(nap, rest);
}
