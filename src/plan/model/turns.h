/* How jobs slow each other on a device whose memory does not hold them all. */
#pragma once

#include "plan/model/sharer.h"

/* A job that pauses for longer than this gives up its turn. */
#define TURNS_PAUSE_SECONDS 0.25

/* A turn includes the swap that begins it. At this rate, in bytes a second, that takes half of the turn. */
#define TURNS_LEAST_RATE (2ULL << 30)

/* With more memory than this on a GPU, turns are too long to be played with the precision of a double. */
#define TURNS_MOST_MEMORY (4ULL << 40)

/* `speeds` are those of contention_solve for the same jobs. Changes them to the means that turns in memory allow, and
 * returns how many jobs are swapped out in a second. The rules of overcommit.h must have admitted the jobs. */
double turns_solve(const struct model *model, const struct sharer *sharers, unsigned count, double *speeds);
