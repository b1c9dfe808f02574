/* Reads jobs from a table with a header: CSV as people and spreadsheets write it, or the output of Slurm's sacct. */
#pragma once

#include "plan/input/text_stream.h"
#include "plan/model/trace.h"

/* Adds the table's jobs to the trace. Stops at the first bad row, and logs it with `path` and its line. */
int job_table_read(struct trace *trace, const char *path, struct text_stream *stream);
