/* When the cached answers of cuCtxGetLimit go stale. The driver raises the stack size by itself for a kernel that needs
 * more, and never lowers it. So the size can change only when a kernel first reaches a context after the size was last
 * set, and the client waits for every such launch. */
#pragma once

#include "client/state/object.h"

/* Part of the key of every cached limit. */
uint64_t limit_epoch(void);

/* Notes a call that has been posted, or else answered. `subject` is the first object that it names. */
void limit_note_call(enum opcode opcode, const struct object *subject, bool posted);
