/* What the two files that write C share. */
#pragma once

#include "ptx/emit/emitter.h"

#define print(e, ...) job_print((e)->job, &(e)->unit->definitions, __VA_ARGS__)

/* The first slot says where to resume: 0 is the start, and the suspensions count from 1. */
#define RESUME_POINT "SLOT(u32,0)"

/* write_c.c */

const char *register_slot(struct emitter *e, uint32_t number);

/* Declares the registers that do not live in their slots. */
void write_variables(struct emitter *e);
void write_save(struct emitter *e, const struct step *suspension, uint32_t point);
void write_restore(struct emitter *e, const struct step *suspension);

/* write_simd.c: returns the code with which the kernel tries these functions. */
const char *write_simd_functions(struct emitter *e);
