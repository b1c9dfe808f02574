/* What the parts of `yonder doctor` share. */
#pragma once

#include <stdbool.h>

enum finding { FINDING_OK, FINDING_WARNING, FINDING_FAILED };

/* Prints one line of the report. Returns false for a failure. */
bool doctor_say(enum finding finding, const char *check, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Reports that `who` loaded the libcuda at `path`, which is a failure unless it is this installation's client. */
bool doctor_judge_library(const char *who, const char *path);

/* Runs the program as `yonder run` would, and reports each libcuda that one of its processes loaded. */
bool doctor_trace_program(char **argv);

/* Starts each CUDA runtime of the user's environment. For a process that already uses the client. */
bool doctor_check_runtimes(void);

/* Says which of these servers, at most LINK_MAX_SERVERS, cannot reach each other. That is never a failure. */
struct net_name;
void doctor_check_peers(const struct net_name *servers, unsigned count);

/* Says what host memory that kernels see will cost here. It never fails. */
void doctor_check_host_memory(void);
