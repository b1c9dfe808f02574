/* Gives each stream capture in progress a serial, which owns the calls that it captures. Only the dispatcher may call
 * these functions. */
#pragma once

#include "worker/core/job.h"

extern _Atomic size_t captures_open;

/* The serial of the capture that the job's stream is in, or 0. A capture that is new is entered, as made by the job. */
uint64_t captures_find(const struct job *job);

/* Forgets the captures that have ended, with their call or their stream, and notes them as ended by the job. */
void captures_prune(const struct job *job);
