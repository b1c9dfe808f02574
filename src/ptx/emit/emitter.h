/* What the files that translate instructions share.
 *
 * Emitted code can name: b (the block), t (the thread), frame, shared, params, data, arguments (in a called function),
 * and all of device/. */
#pragma once

#include "ptx/compile/translate.h"
#include "ptx/emit/steps.h"

/* What callers need to know of a function. */
struct callee {
    bool started, finished, suspends, polls;
    uint64_t stack_bytes; /* its own frame and those below it */
};

/* One kernel's translation. */
struct unit {
    struct job *job;
    struct module *module;
    struct layout layout;
    struct callee *callees; /* by function number */
    struct job_text declarations, definitions;
    struct translation result;
    unsigned depth;
    uint32_t sites; /* places where lanes converge, numbered in program order */
};

struct register_state {
    uint8_t type;    /* TYPE_none if the code never names it */
    bool read;       /* by any instruction */
    uint8_t aligned; /* the alignment that it was checked for in stretch `checked` */
    uint32_t checked;
    uint8_t zeros; /* how many of its low bits are always zero */
    bool hot;      /* it is set in a loop that never suspends */
    uint32_t slot; /* its place in the frame, or 0 */
};

/* Counts of what has been translated so far. The difference between a jump back and its label describes a loop. */
struct tally {
    uint32_t polls;    /* instructions whose result can change while the thread stands still */
    uint32_t accesses; /* of global memory */
    uint32_t strides;  /* additions of a large or unknown amount to a register that was already in use */
    uint32_t suspensions;
};

struct label_state {
    const struct step *step; /* NULL while the label is still ahead */
    struct tally tally;
};

/* One function's translation. */
struct emitter {
    struct job *job;
    struct unit *unit;
    const struct symbol *symbol;
    const struct function *function;
    struct callee *self;
    struct step *steps, **last_step;
    struct register_state *registers;
    struct label_state *labels; /* those of the PTX */
    struct tally tally;
    uint32_t label_count, frame_bytes;
    uint32_t stretch; /* counts the places where control can enter */

    const struct instruction *instruction;
    const struct operand *operands;
    enum type type;  /* the instruction's first */
    unsigned unused; /* a bit for each of its modifiers that nothing has taken; any left make it unsupported */
};

/* emitter.c */

#define emit_string(e, ...) job_format((e)->job, __VA_ARGS__)
#define emit_fail(e, ...) job_fail_at((e)->job, (e)->unit->module->source, (e)->instruction->at, __VA_ARGS__)

_Noreturn void emit_unsupported(struct emitter *e);
void emit_code(struct emitter *e, const char *format, ...) __attribute__((format(printf, 2, 3)));
void emit_step(struct emitter *e, enum step_kind kind, uint32_t number, const char *text);
void emit_expect_operands(struct emitter *e, unsigned least, unsigned most);

bool emit_has(const struct emitter *e, enum modifier modifier);
bool emit_take(struct emitter *e, enum modifier modifier);

/* Takes the first modifier that lies in the range, or returns MOD_NONE. */
enum modifier emit_take_range(struct emitter *e, enum modifier first, enum modifier last);

/* A C expression for the operand as `type`. Read all of an instruction's operands before writing any. */
const char *emit_read(struct emitter *e, const struct operand *operand, enum type type);
void emit_write(struct emitter *e, const struct operand *operand, enum type type, const char *value);

/* Writes `value` to a plain operand or the first of a pair, and the predicate `flag` to the second. */
void emit_write_pair(struct emitter *e, const struct operand *operand, enum type type, const char *value,
                     const char *flag);

enum type bits_type(unsigned bytes);
const char *register_c_type(enum type type);

/* translate.c */

const struct callee *translate_callee(struct emitter *caller, const struct symbol *function);

/* alignment.c: sets `zeros` in every register. */
void alignment_find(struct emitter *e);

/* write_c.c: appends the function to its unit, and makes `frame_bytes` final. */
void write_function(struct emitter *e);

/* emit_float.c */

/* The value of a floating operand as a C float or double; `half` picks one of a packed pair. */
const char *emit_decode(struct emitter *e, const char *bits, enum type type, unsigned half, bool flush);

/* The inverse, for a single value, with .sat and .relu applied. */
const char *emit_encode(struct emitter *e, const char *value, enum type type, const char *rounding, bool flush);

/* Takes .rn, .rz, .rm or .rp. Returns its name in C, or NULL for rounding to nearest. */
const char *emit_take_rounding(struct emitter *e);

/* emit_control.c */

uint32_t emit_new_label(struct emitter *e);
void emit_label(struct emitter *e, uint32_t label);

/* `condition` may be NULL. */
void emit_jump(struct emitter *e, const char *condition, uint32_t label);
void emit_start_stack(struct emitter *e);
void emit_return(struct emitter *e);
void emit_exit(struct emitter *e);

/* emit_warp.c */

void emit_wait(struct emitter *e, const char *kind);
void emit_converge(struct emitter *e);

/* emit_memory.c */

/* The address that an operand in brackets gives, as a u8 pointer, checked for alignment to `bytes`. */
const char *emit_address(struct emitter *e, const struct operand *operand, enum modifier space, unsigned bytes);
enum modifier emit_take_space(struct emitter *e);

/* Whether the instruction is a plain load of a word of shared memory, from an address that is known to be aligned. */
bool emit_is_tile_load(const struct emitter *e);

/* A function for each family of instructions. */

typedef void instruction_emitter(struct emitter *e);
instruction_emitter emit_by_rule, emit_carry, emit_dot_product, emit_video;
instruction_emitter emit_compare, emit_convert;
instruction_emitter emit_move, emit_load, emit_tile_load, emit_store, emit_convert_address, emit_test_space,
    emit_nothing;
instruction_emitter emit_atomic, emit_fence, emit_copy, emit_mbarrier;
instruction_emitter emit_texture, emit_surface;
instruction_emitter emit_branch, emit_branch_table, emit_call, emit_stack, emit_trap;
instruction_emitter emit_barrier, emit_shuffle, emit_vote, emit_match, emit_reduce, emit_active_mask, emit_sleep;
