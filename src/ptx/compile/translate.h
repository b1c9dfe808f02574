/* Turns one kernel, with the functions that it calls, into C.
 *
 * A CUDA thread becomes a state machine. It runs until it has to wait for other threads, and then suspends: it saves
 * its live registers and the place to resume, and the loop around it goes on to the warp's next lane. */
#pragma once

#include "ptx/parse/syntax.h"

struct translation {
    struct job_text source; /* without the files of ptx/device, which the compiler gets first */
    size_t instruction_count;
};

/* Only one kernel of a module may be translated at a time, because layout_kernel writes into the module. */
struct translation translate_kernel(struct job *job, struct module *module, struct symbol *kernel);
