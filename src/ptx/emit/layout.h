/* Walks a kernel's call graph, to place its shared variables and add up its local memory. */
#pragma once

#include "ptx/parse/syntax.h"

struct layout {
    uint64_t shared_bytes;   /* of the static variables */
    uint64_t dynamic_offset; /* where dynamic shared memory starts */
    uint64_t local_bytes;    /* of all functions reached */
};

/* Sets `offset` in each shared variable that the kernel can reach. Several kernels may use one variable, each at its
 * own offset, so the offsets are valid only until the next call for this module. */
struct layout layout_kernel(struct job *job, struct module *module, struct symbol *kernel);

/* Whether a call through a pointer may end up in this function. */
static inline bool layout_is_call_target(const struct symbol *function)
{
    return function->address_taken && function->defined && !function->function->kernel;
}
