/* Stream-ordered allocation. A freed block stays in its pool, with the task after which it is unused. */
#pragma once

#include "cpu/core/region.h"

/* Unmaps unused blocks: those beyond each pool's release threshold, or all. */
void pools_trim(bool all);

/* cuMemFree of a pool's or a graph's allocation. */
CUresult pool_free_unordered(CUcontext context, struct region *region);

CUresult pool_check_properties(const CUmemPoolProps *properties);
