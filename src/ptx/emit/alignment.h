/* Finds how many low bits of each register are always zero, so that most memory accesses need no check of their
 * alignment. It ignores the order of instructions: a register has the least alignment that any instruction gives it. */
#pragma once

#include "ptx/emit/emitter.h"

/* Sets `zeros` in the state of every register. */
void alignment_find(struct emitter *e);
