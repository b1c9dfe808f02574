/* The worker's half of mirrored host memory. Nothing here calls the driver, since that may be blocked until a flag
 * arrives from the client. */
#pragma once

#include "mirror/mirror.h"

/* Counts a call that gives the device work, and returns the new count. Until coherence_settle is called with it, the
 * pump polls often for what the device writes. */
uint64_t coherence_note_work(void);
uint64_t coherence_work(void);

/* Notes that the device has finished all work up to this count. */
void coherence_settle(uint64_t work);

/* Puts what the device has written in the outbox. */
void coherence_collect(void);

/* Applies the lines that the client has changed. Returns false, without waiting, if another thread holds the mirror. */
bool coherence_try_apply(const struct mirror_line *lines, size_t count);

bool coherence_add(struct span span);
void coherence_remove(uint64_t address);
