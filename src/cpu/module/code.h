/* A loaded image. Modules, libraries and kernel launches each hold a reference to it, so a graph can still run a kernel
 * after its module has been unloaded. */
#pragma once

#include "cpu/module/jit.h"

struct code {
    unsigned references;
    struct ptx_program *program;
};

/* Returns code with one reference. Needs no lock, and callers release it first because parsing takes long. */
CUresult code_load(const void *image, const struct jit_options *options, struct code **code);
void code_release(struct code *code);

/* Adds the image's variables to the regions, so that copies can reach them. They stay until the last reference goes. */
CUresult code_add_regions(struct code *code);

/* Either output may be null, but not both. */
CUresult code_find_variable(const struct code *code, const char *name, bool managed_only, CUdeviceptr *address,
                            size_t *size);
