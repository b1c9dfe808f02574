/* Checks the files that the command line names, before any is written. */
#pragma once

#include "options.h"

/* Ends the run unless the inputs can be read twice, every file is a different one, and no output would replace
 * anything but an earlier result. */
void files_check(const struct options *options);

/* Whether the name asks for gzip. */
bool files_wants_gzip(const char *path);
