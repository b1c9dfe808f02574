/* Moves the arena's swappable chunks into this process's host memory, and back to the same addresses. No other process
 * can reach that memory, and the driver clears device memory before it gives it to another. Spilled blocks stay put.
 *
 * The dispatcher calls these functions while the device has no work, unless one says otherwise. Any thread may call the
 * last two. */
#pragma once

#include "wire/call.h"

/* Whether there is memory on the device that could be moved. */
bool stash_has_any(void);

bool stash_is_out(void);

/* Returns the bytes that it has freed on the device, or 0 if it has changed nothing. It frees them batch by batch, and
 * tells the account of each. */
uint64_t stash_save(void);

/* These return false if the device lacks the memory. Then all is out, also what had been prefetched.
 *
 * The second does a batch of the first's work ahead, while the memory counts as out. No call may run in between. */
bool stash_restore(void);
bool stash_prefetch(void);

/* The bytes that have been prefetched, and those of the next batch, which are 0 after the last. */
uint64_t stash_prefetched(void);
uint64_t stash_next_batch_size(void);

void stash_drop_prefetched(void);

/* Hides the host memory from the driver until the next restore, so that a checkpoint has nothing to do with it. */
void stash_unpin(void);

/* ---- The host memory, while nothing is out. It is kept from one swap to the next, unless these change it. */

/* Adds memory ahead of a swap, within `share` bytes in all. Threads clear it meanwhile. The device may have work. */
void stash_grow(uint64_t share);

/* Does a few milliseconds of the pinning that the next swap would have to. Returns false if none was left. */
bool stash_pin_some(void);

/* Frees one piece. With `is_quiet` false the device may have work, and only a piece that is not pinned can go. Returns
 * whether one has. */
bool stash_free_some(bool is_quiet);

/* ---- Contexts */

/* Makes one of the client's contexts current, for a copy. Returns false if there is none. */
bool stash_enter_context(void);

/* Copies need a context. These name the client's own, so that none has to be made on a full device. */
void stash_add_context(CUcontext context);
void stash_drop_context(CUcontext context);
