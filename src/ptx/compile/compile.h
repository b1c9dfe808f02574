/* From emitted C to code in this process, through the system's C compiler or the cache. */
#pragma once

#include "ptx/compile/translate.h"

/* A compiled kernel has two names in the cache. One comes from its C, which many modules may share. The other comes
 * from its module's PTX, and saves translating that again. */
struct kernel_origin {
    uint8_t module_hash[32];
    uint64_t number; /* in the module */
};

void compile_hash_module(const char *ptx, uint8_t hash[32]);

/* A handle from dlopen, or null. */
void *compile_recall(const struct kernel_origin *origin);

/* `library` gets a handle from dlopen. */
CUresult compile_translation(const struct translation *translation, const struct kernel_origin *origin,
                             struct ptx_error *error, void **library);
