/* The JIT options of the calls that load code, the logs that they ask for, and reading an image from a file. */
#pragma once

#include "cpu/core/driver.h"
#include "ptx/program.h"

/* The caller's arrays of options. Some values are outputs, such as the buffer for error messages. */
struct jit_options {
    unsigned count;
    CUjit_option *keys;
    void **values;
};

CUresult jit_check(const struct jit_options *options);

/* Fills in the logs and the wall time that the options ask for, and returns `result`. A failure is also printed if
 * there is no log for it. Needs no lock. */
CUresult jit_report(const struct jit_options *options, uint64_t start_ns, CUresult result,
                    const struct ptx_error *error);

/* Returns the file's bytes and a NUL, from malloc. Needs no lock. */
CUresult image_read(const char *path, char **image, size_t *size);
