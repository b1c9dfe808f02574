/* The fast path for arithmetic on a tile: code between two barriers that has no branches and only reads shared memory.
 *
 * Run one lane at a time, such code is slow because each sum waits for the one before. So its text is also written into
 * a loop over lanes, which the C compiler vectorises. That pays when each load reads one word for all lanes, or
 * consecutive words. The kernel checks this as it runs, and otherwise runs the lanes one at a time. */
#pragma once

#include "ptx/emit/emitter.h"

/* Writes a C function for each such piece of a kernel, and returns the code with which the kernel tries them. */
const char *write_simd_functions(struct emitter *e);
