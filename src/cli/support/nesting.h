/* A command inside a run has to tell the variables that the run set from those that the user set. So each run leaves
 * digests in NESTING_VARIABLE: one of each "NAME=value" that it set, and one of the servers and the key that it leased
 * with.
 */
#pragma once

#include "base/options.h"

#define NESTING_VARIABLE "YONDER_OUTER_RUN"

/* Notes that this run has set the option's variable. */
void nesting_note_variable(enum option_id id);

/* Notes that this run's leases were taken with the servers and the key that are set now. */
void nesting_note_servers(void);

/* Call it before reading the configuration. Unsets an enclosing run's YONDER_CONFIG if that file does not exist here,
 * as on another node of a job. */
void nesting_drop_absent_config(void);

/* The file that --config names beats what an enclosing run has set, though not what the user has. */
void nesting_prefer_file(const struct option_file *file);

/* Whether a variable or --config names other servers, or another key, than those of the enclosing run's leases. */
bool nesting_names_other_servers(void);
