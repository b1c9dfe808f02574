/* Writes a function's steps out as C, with the code that suspends and resumes a thread. */
#pragma once

#include "ptx/emit/emitter.h"

/* Appends the function to its unit, and adds the slots of its registers to `e->frame_bytes`. */
void write_function(struct emitter *e);
