/* The tables that end a profiled run: the work that took longest on the devices, and the longest waits. */
#pragma once

#include "profile/report/process.h"

#include <stdio.h>

void profile_summary_print(FILE *to, const char *trace, struct process *processes, size_t count);
