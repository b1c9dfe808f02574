/* Attributes and occupancy of functions. A CUfunction belongs to a module, and so to a context; a CUkernel belongs to a
 * library, and has a function in each context. The calls here take either kind of handle. */
#pragma once

#include "cpu/module/module.h"

/* Checks a function's handle, or finds a kernel's function in `context`, which is the current one if null. */
CUresult function_get(void *handle, CUcontext context, CUfunction *function);

/* Compiles the function if that has not been done. Releases the lock meanwhile, and fails if another thread has
 * unloaded the function by then. */
CUresult function_prepare(CUfunction function);

unsigned function_max_dynamic_shared(CUfunction function);

/* How many blocks of this size fit on one multiprocessor at once; 0 if the function cannot be launched so. */
unsigned function_blocks_per_core(CUfunction function, size_t threads, size_t dynamic_shared);
