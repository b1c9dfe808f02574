/* The report that `yonder run --explain` prints. */
#pragma once

#include <jansson.h>

/* Times the link, and prints on standard error what it cost a run of `seconds` whose statistics add up to `stats`. */
void explain_run(json_t *stats, double seconds);
