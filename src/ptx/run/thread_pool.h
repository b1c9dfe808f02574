/* Spreads a run's blocks over threads.
 *
 * The launching thread always works on its own run, and every run gets helper threads of its own from a pool that grows
 * on demand. So a kernel that spins for ever holds up no other: the operating system shares the cores between them. */
#pragma once

#include "ptx/run/runner.h"

/* Returns when every block has ended, or the run has failed and all its threads have left it. */
CUresult thread_pool_run(struct run *run);

/* Stop every running kernel where it is, and let them go on. A stopped thread may hold any lock of the C library's. */
void thread_pool_pause(void);
void thread_pool_resume(void);
