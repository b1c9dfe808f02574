/* `yonder run --profile`: has the program's processes spool their records, and makes one trace of those. */
#pragma once

#include "base/output.h"

#include <stdint.h>

/* Reads --profile-size. Logs a bad value. */
int profile_read_limit(uint64_t *limit);

/* Opens the file, so that a bad path costs no run, and sets the program's variables. Logs a failure. */
int profile_begin(struct output *file, const char *path, const char *folder, uint64_t limit);

/* Writes the trace from the spools in the folder, and prints the summary. Logs a failure. */
int profile_finish(struct output *file, const char *folder);
