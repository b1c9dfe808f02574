/* Where a function's PTX registers live in the emitted C.
 *
 * A register that is live across a suspension has a slot in the thread's memory. Most such registers live in their slot
 * all the time, so that suspending costs nothing and the C compiler has fewer variables to allocate. Those that an
 * inner loop sets are C variables, for speed, and are saved and restored. A register with no slot is a plain C
 * variable. */
#pragma once

#include "ptx/emit/emitter.h"

/* Appends to the C of the function that is being written. */
#define print(e, ...) job_print((e)->job, &(e)->unit->definitions, __VA_ARGS__)

/* The first slot says where to resume: 0 is the start, and the suspensions count from 1. */
#define RESUME_POINT "SLOT(u32,0)"

/* Decides where each register lives, and returns the bytes of all slots. Call it before the functions below. */
uint32_t registers_place(struct emitter *e);

/* The C expression for a register's slot. */
const char *register_slot(struct emitter *e, uint32_t number);

/* A register that lives in its slot is a macro for that slot. These define the macros, and remove them. */
void write_defines(struct emitter *e);
void write_undefines(struct emitter *e);

/* Declares the registers that do not live in their slots. */
void write_variables(struct emitter *e);

/* The code before and after a suspension. `point` is the number of that suspension. */
void write_save(struct emitter *e, const struct step *suspension, uint32_t point);
void write_restore(struct emitter *e, const struct step *suspension);
