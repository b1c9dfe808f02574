/* A plan as one HTML page, with charts in SVG. It loads nothing and runs no script. */
#pragma once

#include "plan/report/summary.h"

/* Fails, with a message, unless a page can be written there without the loss of anything but an earlier page. */
int page_check_file(const char *path);

/* `files` names the inputs, and ends with null. Logs a failure. */
int page_write(const char *path, const struct summary *summary, char *const *files);
