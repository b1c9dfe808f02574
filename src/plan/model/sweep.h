/* Replays the jobs on pools of many sizes, and finds the smallest that is fast enough. */
#pragma once

#include "plan/model/replay.h"

enum { SWEEP_MOST_ASKED = 64, SWEEP_MOST_SIZES = SWEEP_MOST_ASKED + 1 };

struct sweep {
    /* Set by the caller. */
    unsigned nodes;
    double bound;                     /* on the 95th percentile of slowdown */
    unsigned asked[SWEEP_MOST_ASKED]; /* with none, sizes up to `nodes` are chosen */
    size_t asked_count;

    struct outcome baseline;
    struct outcome pools[SWEEP_MOST_SIZES]; /* the smallest first */
    size_t count;
};

/* Logs a failure. */
int sweep_run(struct sweep *sweep, const struct trace *trace, const struct model *model);

/* The smallest pool within the bound, or null. */
const struct outcome *sweep_choice(const struct sweep *sweep);
