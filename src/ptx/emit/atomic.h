/* Atomics, fences, and the asynchronous copies and mbarriers of sm_80. An asynchronous copy is done at once. */
#pragma once

#include "ptx/emit/emitter.h"

instruction_emitter emit_atomic, emit_fence, emit_copy, emit_mbarrier;
