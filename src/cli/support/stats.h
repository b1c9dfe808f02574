/* Adds up what the processes of a run report. Each leaves a JSON object in a file "*.json" in one folder. */
#pragma once

#include "base/output.h"

#include <jansson.h>

/* Numbers add up, objects add up by name, and differing strings are joined with commas. Null if memory is short. */
json_t *stats_sum(const char *folder);

/* For --stats: the file is opened before the run, so that a bad path costs no run. Both log a failure. */
int stats_open_file(struct output *file, const char *path);
int stats_write_file(struct output *file, const json_t *sum);
