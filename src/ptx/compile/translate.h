/* Turns one kernel, with the functions that it calls, into C.
 *
 * A thread is a state machine. It runs until it has to wait for others, saves its live registers in its frame, and
 * the loop around it goes on to the warp's next lane. */
#pragma once

#include "ptx/emit/layout.h"

#define TRANSLATION_ENTRY "yonder_kernel"
#define TRANSLATION_NEEDS "yonder_needs" /* the bytes of a struct kernel_needs */

/* What the runtime needs to know of compiled code. */
struct kernel_needs {
    uint32_t frame_bytes;  /* of the kernel itself */
    uint32_t frame_stride; /* 0 if no thread ever waits, so that all can use one frame */
    uint64_t stack_bytes;  /* of its deepest chain of calls, if it does not grow */
    bool stack_grows;      /* by recursion or alloca */
    bool polls;            /* it may wait for another block */
    uint8_t unused[6];
};

struct translation {
    struct job_text source; /* without the files of device/ */
    struct kernel_needs needs;
    size_t instruction_count;
};

/* Uses layout_kernel, so a module has one translation under way at a time. */
struct translation translate_kernel(struct job *job, struct module *module, struct symbol *kernel);
