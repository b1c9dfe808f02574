/* Reads a file of jobs, which is a server's ledger or a table. */
#pragma once

#include "plan/model/trace.h"

/* Adds the file's jobs to the trace. Logs a failure. */
int job_file_read(struct trace *trace, const char *path);
