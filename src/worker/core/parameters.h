/* How a function's arguments are laid out. They cross the link packed, as the device reads them. */
#pragma once

#include "worker/core/object.h"

struct layout {
    struct attachment attachment;
    size_t size;
    unsigned count;
    bool was_launched;  /* since its lease began to roam; see profile/meter.h */
    void **pointers;    /* room for the list that the driver takes */
    uint64_t name_hash; /* 0 until the client has been told the function's name */
    yd_parameter parameters[];
};

/* Only the dispatcher may call these two, since they take no lock. The layout lasts as long as the function. */
CUresult parameters_layout(struct object *function, struct layout **out);

/* Returns pointers to the arguments in `packed`, valid until the next call with this layout; or null if `size` is too
 * small. */
void **parameters_unpack(struct layout *layout, const void *packed, size_t size);
