/* Floating-point formats, and the comparison and conversion instructions. */
#pragma once

#include "ptx/emit/emitter.h"

instruction_emitter emit_compare, emit_convert;

/* Turns the C expression for an operand into one for its value: a 16-bit float becomes a double, and any other type
 * stays as it is. `half` picks one of a packed pair, and `flush` makes subnormals zero. */
const char *emit_decode(struct emitter *e, const char *bits, enum type type, unsigned half, bool flush);

/* The inverse of emit_decode, for one value. It also applies the instruction's .sat, .relu and .satfinite. */
const char *emit_encode(struct emitter *e, const char *value, enum type type, const char *rounding, bool flush);

/* Takes .rn, .rz, .rm or .rp. Returns its name in C, or NULL for rounding to nearest. */
const char *emit_take_rounding(struct emitter *e);
