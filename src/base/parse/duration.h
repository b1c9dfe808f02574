/* Lengths of time, as people write them. */
#pragma once

#include "base/text.h"

#include <stdbool.h>

/* Reads "90s", "1.5 hours" or "1h30m", or Slurm's "02:00:00" and "1-12:00:00", up to ten years. A number with no unit
 * is refused unless it is 0, and so is "30:00": Slurm would read both as minutes, and other tools otherwise. */
bool duration_parse(const char *text, double *seconds);

#define DURATION_ADVICE "a time with its unit, such as 90s, 30m, 2h, 1d or 02:00:00"

/* "90 s", "30 min" or "2 h", in the largest unit that gives a whole number. It lasts to the end of the expression. */
struct short_text duration_text(double seconds);
#define DURATION_TEXT(seconds) (duration_text(seconds).text)
