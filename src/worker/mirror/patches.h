/* Gathers the lines that a kernel is to store. They take one kernel if they are at most ENGINE_MOST_LINES. */
#pragma once

#include "base/map.h"
#include "worker/mirror/engine.h"

struct patches {
    struct engine *engine;
    unsigned count;
    struct map numbers; /* of the patches, from 1, by the first address of the line that is in their region */
    CUresult result;
    uint64_t conflict; /* the address of a word that the device has changed too, or 0 */
};

/* `inside` has a bit for each byte of the line that is in its region. The line's twin is at `device_twin` or, if that
 * is 0, holds `host_twin`, which the caller then updates. */
void patches_add(struct patches *patches, const struct line *line, uint64_t inside, uint64_t device_twin,
                 const uint8_t *host_twin);

/* Has the device fetch the pages of the lines gathered so far, by storing what they already hold. */
void patches_touch(struct patches *patches);

/* Stores what has been gathered. */
void patches_store(struct patches *patches);
