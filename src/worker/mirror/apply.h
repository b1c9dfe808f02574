/* Stores an update from the client so that kernels see all of it at one instant. The caller locks. */
#pragma once

#include "mirror/mirror.h"
#include "wire/call.h"

struct outcome {
    CUresult result;
    uint64_t conflict; /* the address of a word that the device has changed too, or 0 */
};

/* `unobserved` says that no kernel can be reading that memory yet. It may reorder the lines. */
struct outcome apply_update(struct mirror *mirror, struct lines *lines, bool unobserved);
