/* Moves the arena's swappable chunks into this process's host memory, and back to the same addresses. No other process
 * can reach that memory, and the driver clears device memory before it gives it to another. Spilled blocks stay put.
 *
 * The dispatcher calls these functions while the device has no work, except the last two, which any thread may call. */
#pragma once

#include "wire/call.h"

/* Whether there is memory on the device that could be moved. */
bool stash_has_any(void);

bool stash_is_out(void);

/* Returns the bytes that it has freed on the device, or 0 if it has changed nothing. */
uint64_t stash_save(void);

/* Returns false, having changed nothing, if the device lacks the memory. */
bool stash_restore(void);

/* Hides the host memory from the driver until the next restore, so that a checkpoint has nothing to do with it. */
void stash_unpin(void);

/* Frees the host memory, which is otherwise kept for the next time. Nothing may be out. */
void stash_trim(void);

/* Makes one of the client's contexts current, for a copy. Returns false if there is none. */
bool stash_enter_context(void);

/* Copies need a context. These name the client's own, so that none has to be made on a full device. */
void stash_add_context(CUcontext context);
void stash_drop_context(CUcontext context);
