/* How jobs that share a device slow each other. */
#pragma once

#include "plan/model/model.h"

/* Each job goes back and forth between its own node and the device, which divides its time equally among those that
 * want it. Alone, job i would want it for the part `busy[i]` of its time. Sets `speeds[i]` to the job's speed as a
 * part of its speed alone. `switching` is as in struct model. */
void contention_solve(const double *busy, unsigned count, double switching, double *speeds);
