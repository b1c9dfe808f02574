/* A deadline is a moment on the monotonic clock, in microseconds. */
#pragma once

#include "base/pace.h"

static inline int64_t deadline_in(int64_t microseconds)
{
    return pace_now_us() + microseconds;
}

/* The microseconds until the deadline, or 0 once it has passed. */
static inline int64_t deadline_left(int64_t deadline)
{
    int64_t left = deadline - pace_now_us();
    return left > 0 ? left : 0;
}
