/* Moves, loads, stores and addresses. An address in shared memory is an offset into the block's; every other address is
 * a plain pointer of this process. */
#pragma once

#include "ptx/emit/emitter.h"

instruction_emitter emit_move, emit_load, emit_tile_load, emit_store, emit_convert_address, emit_test_space,
    emit_nothing;

/* The address that an operand in brackets gives, as a u8 pointer. Emits a check that it is a multiple of `bytes`. */
const char *emit_address(struct emitter *e, const struct operand *operand, enum modifier space, unsigned bytes);

/* Takes the instruction's state space, such as MOD_shared. Returns MOD_NONE for a generic address. */
enum modifier emit_take_space(struct emitter *e);

/* Whether the instruction is a tile load: a plain load of one word of shared memory, from an address that is known to
 * be aligned. compile/write_simd.c can vectorise those across lanes. */
bool emit_is_tile_load(const struct emitter *e);
