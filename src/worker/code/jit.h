/* JIT options in the driver's form. A linker or a lazily loaded library writes to its options' buffers long after the
 * call that gave them, so they live on the heap for as long as that object does. */
#pragma once

#include "wire/call.h"

struct jit {
    yd_jit wire;
    void *values[YD_JIT_OPTIONS];
};

/* A null `wire` means no options, and gives null. The caller frees the result. */
CUresult jit_create(const yd_jit *wire, struct jit **out);

/* Copies the logs and the options that the driver has written back to `wire`. Does nothing if either is null. */
void jit_report(const struct jit *jit, yd_jit *wire);

/* The three arguments that the driver takes. */
#define JIT_COUNT(jit) ((jit) ? (jit)->wire.count : 0)
#define JIT_OPTIONS(jit) ((jit) ? (jit)->wire.options : NULL)
#define JIT_VALUES(jit) ((jit) ? (jit)->values : NULL)
