/* The report that `yonder run --explain` prints. */
#pragma once

#include <jansson.h>

/* Asks the servers of this process's leases what those have used so far, and what has delayed them. */
json_t *explain_read_leases(void);

/* Times the link, and prints on standard error what it and other leases cost a run of `seconds`, or if that is
 * negative, the leases over their whole length. `stats` is the sum of its processes' statistics. `before` is what
 * explain_read_leases gave as the run began, or null to count from the leases' start. */
void explain_run(json_t *stats, const json_t *before, double seconds);
