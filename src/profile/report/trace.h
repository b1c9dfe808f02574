/* Writes the spools of a run as one trace, in the JSON form of the Trace Event Format, which Perfetto opens. */
#pragma once

#include "profile/report/process.h"

#include <stdio.h>

/* How every trace begins. */
#define TRACE_OPENING "{\"generator\":\"yonder\","

/* Returns false if memory is short. The caller checks the stream for errors. */
bool trace_write(FILE *to, struct process *processes, size_t count);
