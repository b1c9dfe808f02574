/* Kernel launches. The first launch of a function with a given block size and attributes waits to see whether the
 * driver accepts it. Later ones that are the same in those respects are posted. */
#pragma once

#include "client/rpc/function.h"

/* How many bytes of an attribute's value have a meaning. The rest is whatever the program's stack held. */
size_t launch_attribute_size(CUlaunchAttributeID id);

/* Appends arguments, given in either of CUDA's ways, to `out`, and looks in them for addresses of pinned memory. */
CUresult launch_pack_arguments(const struct function *function, void **parameters, void **extra, struct buffer *out);
