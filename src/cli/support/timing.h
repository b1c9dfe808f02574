/* Times a repeated step. Every time is in seconds, and negative if the step failed. */
#pragma once

#include <stdbool.h>

double timing_now(void);

/* Repeats the step for about a tenth of a second, and at least once, and returns its median time. */
double timing_median(bool (*step)(void *context), void *context);
