/* From emitted C to code in this process, through the system's C compiler or the cache. */
#pragma once

#include "ptx/compile/translate.h"

/* A compiled kernel has two names in the cache. One is the hash of its C, so modules that have the same kernel share
 * it. The other is the hash of this structure, and finds the kernel without translating it again. */
struct kernel_id {
    uint8_t module_hash[32];
    uint64_t number; /* of the kernel in its module */
};

/* The hash also covers the translator's own source, the compiler's flags and the processor's features. */
void compile_hash_module(const char *ptx, uint8_t hash[32]);

/* Loads the kernel from the cache. Returns a handle from dlopen, or null if it is not there. */
void *compile_find_cached(const struct kernel_id *id);

/* Compiles the C unless the cache has it, loads it, and gives it its second name. `*library` is a handle from
 * dlopen. */
CUresult compile_translation(const struct translation *translation, const struct kernel_id *id, struct ptx_error *error,
                             void **library);
