/* Labels, jumps and waits in the emitted code. Instructions of every family use these. */
#pragma once

#include "ptx/emit/emitter.h"

uint32_t emit_new_label(struct emitter *e);
void emit_label(struct emitter *e, uint32_t label);

/* Jumps if the C expression `condition` is true, or always if it is null. A backward jump closes a loop, so it also
 * gets the code that lets the kernel be stopped, and lets other threads run. */
void emit_jump(struct emitter *e, const char *condition, uint32_t label);

/* Suspends the thread until the scheduler has served its request. `kind` is the C text of an `enum wait`. */
void emit_wait(struct emitter *e, const char *kind);

/* Waits until the warp's other lanes have caught up, and leaves the mask of those that go on together in t->result. */
void emit_converge(struct emitter *e);
