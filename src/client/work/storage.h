/* Values that NVIDIA's libraries store with a context, through one of the driver's private tables. A null or -1 context
 * means the current one. */
#pragma once

#include "wire/call.h"

/* `drop` is called when the context is reset or destroyed, but not by storage_delete. */
CUresult storage_put(CUcontext context, void *key, void *value, void (*drop)(CUcontext, void *, void *));
CUresult storage_delete(CUcontext context, void *key);
CUresult storage_get(void **value, CUcontext context, void *key);

/* Removes all of a context's values, and calls their `drop`. */
void storage_drop_context(CUcontext context);
