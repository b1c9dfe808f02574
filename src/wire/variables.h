/* The environment variables that the driver reads in cuInit, and that a program's process passes to its worker's.
 *
 * Only their values cross the link, in the order of this list, so a client cannot set any other. The list has the
 * documented variables that change a program's results or errors. It must never have one that names a path, loads
 * code, or affects the GPU's other users. */
#pragma once

#include "wire/call.h"

struct variable {
    const char *name;
    const char *usual; /* the value that is the same as none, if there is one */
};

extern const struct variable variables_passed[YD_VARIABLES];
