/* Takes this worker's contexts off the device and brings them back. worker/dormancy.h decides when they leave, and
 * account/checkpoint.h has the steps that the server sees.
 *
 * While they are out, every call to the driver blocks. They leave only after the worker's swappable memory has, and
 * memory/swap.h brings them back before that memory, so the dispatcher runs no call meanwhile. Other threads call the
 * driver only for unfinished work or mirrored memory, and then nothing leaves, or between the last two functions.
 *
 * Only the dispatcher may call the others. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The most that a context is taken to need, with its modules' code. */
enum { CHECKPOINT_CONTEXT_BYTES = 1 << 30 };

/* Call it once the driver is loaded, while there is only one thread. */
void checkpoint_init(const char *driver_path);

bool checkpoint_is_out(void);

/* `size` is an estimate of what the process has on the device. Returns whether the contexts have left, and then gives
 * the host memory that they have taken. */
bool checkpoint_save(uint64_t size, uint64_t *taken);

/* Has the server count the contexts on the device again, or withdraws an offer of them. */
void checkpoint_want_back(void);

/* Call it once the server has granted room for the `swapped` bytes that are to follow the contexts. Returns false,
 * having changed nothing, if the device lacks room. It waits while there is no server. */
bool checkpoint_restore(uint64_t swapped);

/* Whether a thread is between the next two. */
bool checkpoint_is_held(void);

/* For a thread that calls the driver unbidden by the dispatcher. The first waits until the contexts are on the device,
 * and they stay there until the second. */
void checkpoint_hold(void);
void checkpoint_release(void);
