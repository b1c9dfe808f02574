/* The scheduler of one block. It passes over the warps again and again, runs each as far as it can go, and serves the
 * barriers and warp operations that threads wait for. */
#pragma once

#include "ptx/run/runner.h"

/* Runs the block `runner->block.ctaid` until all its threads have exited. */
void schedule_block(struct runner *runner);
