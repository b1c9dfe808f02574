/* Instructions that wait for other threads. Each leaves a request in its `struct thread` and suspends, and
 * run/schedule.c serves the request. */
#pragma once

#include "ptx/emit/emitter.h"

instruction_emitter emit_barrier, emit_shuffle, emit_vote, emit_match, emit_reduce, emit_active_mask, emit_sleep;
