#include "cli/support/timing.h"

#include <stdlib.h>
#include <time.h>

enum { MOST_STEPS = 4096 };

static const double budget = 0.1;

double timing_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int shortest_first(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double timing_median(bool (*step)(void *context), void *context)
{
    double times[MOST_STEPS];
    size_t count = 0;
    double start = timing_now(), last = start;
    /* The first step is slow, with cold caches and small TCP windows. The median ignores it once there are three, so up
     * to ten times the budget is spent on getting three. */
    while (count < MOST_STEPS && last - start < (count < 3 ? 10 * budget : budget)) {
        if (!step(context))
            return -1;
        double now = timing_now();
        times[count++] = now - last;
        last = now;
    }
    qsort(times, count, sizeof *times, shortest_first);
    return times[(count - 1) / 2];
}
