/* The account that `yonder run --explain` gives of a run. */
#pragma once

#include <jansson.h>

/* Times the link, and prints on standard error what it cost a run of `seconds` whose statistics add up to `stats`. */
void explain_run(json_t *stats, double seconds);
