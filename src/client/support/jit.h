/* The options of the compiler and linker, some of which are outputs. */
#pragma once

#include "wire/call.h"

struct jit_options {
    unsigned count;
    CUjit_option *options;
    void **values; /* the program's, and written to by every step */
};

/* Gives null for no options. The caller frees it. */
CUresult jit_create(const struct jit_options *options, yd_jit **out);

/* Stores the outputs and the logs where the program wants them. `jit` may be null. */
void jit_report(const yd_jit *jit, const struct jit_options *options);
