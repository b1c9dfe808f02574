/* What the worker sends on the command lane. Any thread may add a frame, and frames arrive in the order in which they
 * were added. The outbox's lock is taken last: any other lock may be held by the caller. */
#pragma once

#include "link/link.h"
#include "wire/frame.h"
#include "worker/core/driver.h"

void outbox_init(struct lane *lane);

/* For a worker that is taking another's place: drops all frames until outbox_init, and then counts on from `sent`. */
void outbox_mute(uint64_t sent);

/* The frame is only sure to be sent by the next outbox_flush. */
void outbox_put(enum message_type type, uint64_t subject, uint64_t detail, const void *bytes, size_t size);

/* Returns how many frames have been sent in all. */
uint64_t outbox_flush(void);

/* Ends the process, which frees all that the client held on the device. `cause` is a negative errno. */
_Noreturn void outbox_exit(int cause);

/* For a call of the driver whose failure would lose the program's data: logs what it was to do, and ends the process.
 */
void outbox_exit_on_failure(CUresult result, const char *purpose);
