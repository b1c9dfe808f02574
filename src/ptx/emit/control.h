/* Branches, calls, returns and stack allocation. */
#pragma once

#include "ptx/emit/emitter.h"

instruction_emitter emit_branch, emit_branch_table, emit_call, emit_return, emit_exit, emit_stack, emit_trap;

/* Sets the stack register, at the start of a function that uses alloca. */
void emit_start_stack(struct emitter *e);
