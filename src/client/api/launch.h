/* Kernel launches. The first of its kind waits to see whether the driver accepts it, and equal ones are posted. */
#pragma once

#include "client/rpc/function.h"

CUresult launch_kernel(const CUlaunchConfig *config, CUfunction handle, void **parameters, void **extra,
                       unsigned flags);

/* `own` is what a null stream means to the variant that was called. */
CUresult launch_configured(const CUlaunchConfig *config, CUfunction handle, void **parameters, void **extra,
                           CUstream own);

/* How many bytes of an attribute's value have a meaning. The rest is whatever the program's stack held. */
size_t launch_attribute_size(CUlaunchAttributeID id);

/* Appends arguments, given in either of CUDA's ways, to `out`, and looks in them for addresses of pinned memory. */
CUresult launch_pack_arguments(const struct function *function, void **parameters, void **extra, struct buffer *out);
