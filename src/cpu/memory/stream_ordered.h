/* Stream-ordered allocation (cuMemAllocAsync and cuMemFreeAsync), and the calls on memory pools. */
#pragma once

#include "cpu/core/region.h"

/* cuMemFree of memory that came from a pool or a graph. It does not wait: the memory is reused only after all the work
 * that the context has so far. */
CUresult stream_ordered_free(CUcontext context, struct region *region);
