/* Lets the worker scan or change mirrored memory while none of the client's kernels runs: either the device is idle and
 * is kept so, or its kernels are paused. The caller locks. */
#pragma once

#include "worker/mirror/engine.h"

/* Pausing a GPU takes milliseconds, so it is worth waiting this long for it to fall idle. */
enum { ACCESS_PATIENCE_US = 200 };

/* A step that runs while kernels are paused. On a GPU it is given a separate engine, and that device is paused only
 * while a kernel of that engine runs. On the CPU device `engine` is null, and the pause lasts for the whole step. */
typedef CUresult access_step(struct engine *engine, void *argument);

/* Tries for up to `patience_us`. On success, no work is submitted until activity_unlock. */
bool access_lock_if_idle(int64_t patience_us);

/* Whether a region of this context may lie in the GPU's memory. All that do have the same context. */
bool access_adopt_context(CUcontext context);

/* The engine for the regions in the GPU's memory. `idle` says that the caller has the lock of an idle device. */
CUresult access_engine(bool idle, struct engine **out);

/* Pauses the kernels of every device that has work, and runs the step. */
CUresult access_paused(access_step *step, void *argument);

/* Ends the engines before a context ends. */
void access_drop_context(CUcontext context);
