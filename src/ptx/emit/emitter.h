/* The state of a translation, and the functions with which every instruction is translated: reading and writing
 * operands, taking modifiers, and appending steps.
 *
 * Emitted code can use everything in ptx/device, and these variables: b (the block), t (the thread), frame, shared,
 * params, data and, in a called function, arguments. */
#pragma once

#include "ptx/device/abi.h"
#include "ptx/emit/layout.h"
#include "ptx/emit/steps.h"

/* What a caller must know of a function that it calls. */
struct callee {
    bool started, finished, suspends, polls;
    uint64_t stack_bytes; /* its own frame and those below it */
};

struct emitter;

/* The translation of one kernel with all the functions that it calls, which becomes one C file. */
struct unit {
    struct job *job;
    struct module *module;
    struct layout layout;
    struct callee *callees; /* by function number */
    struct job_text declarations, definitions;
    struct kernel_needs needs;
    size_t instruction_count;
    unsigned depth; /* of the calls that are being translated */
    /* Translates a called function, unless that has been done, and returns what its caller must know of it. */
    const struct callee *(*translate_callee)(struct emitter *caller, const struct symbol *function);
    uint32_t convergence_points; /* how many there are so far; they are numbered in program order */
};

struct register_state {
    uint8_t type;              /* TYPE_none if the code never names it */
    bool read;                 /* by any instruction */
    uint8_t checked_alignment; /* what its value was last checked for; 0 once it is written again */
    /* The emitter's `labels_passed` at that check. A jump may enter at any label, so the check holds only until the
     * next. */
    uint32_t checked_at;
    uint8_t zeros;      /* how many of its low bits are always zero */
    bool in_inner_loop; /* it is written in a loop that never suspends */
    uint32_t slot;      /* its offset among the thread's slots, or 0 for none */
};

/* Counts of the instructions translated so far. The counts at a backward jump, less those at its label, describe the
 * loop between them. */
struct counts {
    uint32_t polls;    /* instructions that can see another thread's progress, or the clock */
    uint32_t accesses; /* of global memory */
    uint32_t strides;  /* additions of a large or unknown amount to a register that was already in use */
    uint32_t suspensions;
};

struct label_state {
    const struct step *step; /* NULL while the label is still ahead */
    struct counts counts;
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
    struct label_state *labels; /* by number; only the PTX's own labels */
    struct counts counts;
    uint32_t label_count, frame_bytes;
    uint32_t labels_passed; /* the number of labels emitted so far */

    const struct instruction *instruction;
    const struct operand *operands;
    enum type type;  /* the instruction's first type */
    unsigned unused; /* a bit for each modifier not yet taken; if any is left, the instruction is refused */
};

/* Translates the current instruction. Each family of instructions has functions of this type in its own file. */
typedef void instruction_emitter(struct emitter *e);

#define emit_string(e, ...) job_format((e)->job, __VA_ARGS__)
#define emit_fail(e, ...) job_fail_at((e)->job, (e)->unit->module->source, (e)->instruction->at, __VA_ARGS__)

_Noreturn void emit_unsupported(struct emitter *e);
void emit_code(struct emitter *e, const char *format, ...) __attribute__((format(printf, 2, 3)));
void emit_step(struct emitter *e, enum step_kind kind, uint32_t number, const char *text);
void emit_expect_operands(struct emitter *e, unsigned least, unsigned most);

/* Both tell whether the instruction has the modifier. Taking it also marks it as handled. */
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
