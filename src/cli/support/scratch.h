/* The private folder of one run, which holds its private server's key and its processes' statistics and records. */
#pragma once

#include <limits.h>

/* Logs a failure. The path is absolute, with room left for a file's name. */
int scratch_create(char path[PATH_MAX]);

void scratch_remove(const char *path);
