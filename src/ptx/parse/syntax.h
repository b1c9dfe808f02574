/* A parsed module. Every name is already resolved to a symbol, so later phases use text from the PTX only in
 * messages. */
#pragma once

#include "ptx/common/job.h"
#include "ptx/common/limits.h"
#include "ptx/parse/keywords.h"

enum operand_kind {
    OPERAND_SINK, /* _ */
    OPERAND_REGISTER,
    OPERAND_CONSTANT, /* of type s64, f32 or f64 */
    OPERAND_SPECIAL,
    OPERAND_SYMBOL,
    OPERAND_VECTOR, /* {a, b} */
    OPERAND_LIST,   /* (a, b) */
    OPERAND_PAIR,   /* a|b */
};

struct operand {
    uint8_t kind;
    uint8_t type;    /* of a register or constant */
    bool negated;    /* !p */
    bool bracketed;  /* [a+4] */
    uint32_t number; /* which register or special register, or how many items */
    uint64_t value;  /* a constant's bits, an offset, or which of .x, .y and .z */
    union {
        struct symbol *symbol;
        struct operand *items;
    };
};

enum { MAX_TYPES = 4, MAX_MODIFIERS = 8 };

struct instruction {
    struct instruction *next;
    const char *at;
    struct operand *guard;
    struct operand *operands;
    uint8_t opcode, operand_count;
    uint8_t types[MAX_TYPES], modifiers[MAX_MODIFIERS]; /* in the order written, then zeros */
    uint32_t label;                                     /* of OP_LABEL */
};

enum symbol_kind {
    SYMBOL_REGISTER,
    SYMBOL_LABEL,
    SYMBOL_LABEL_TABLE, /* .branchtargets */
    SYMBOL_PROTOTYPE,   /* .callprototype or .calltargets */
    SYMBOL_FUNCTION,
    SYMBOL_DATA, /* .global or .const: `offset` into the program's data */
    SYMBOL_SHARED,
    SYMBOL_DYNAMIC_SHARED,
    SYMBOL_FRAME,        /* .local, or a call's .param: `offset` into the function's frame */
    SYMBOL_KERNEL_PARAM, /* `offset` into the launch's parameters */
    SYMBOL_ARGUMENT,     /* a function's .param: `number` counts results first */
};

/* Bytes of a variable's initial value that hold an address. */
struct relocation {
    struct relocation *next;
    struct symbol *target;
    uint64_t offset, addend;
    unsigned first_byte, bytes;
};

struct symbol {
    enum symbol_kind kind;
    enum type type;
    const char *name, *at;
    struct symbol *next; /* in the module's variables or functions, or a function's parameters */
    uint32_t number;     /* a label's, a function's or the first register's */
    uint32_t count;      /* of registers declared as name<count> */
    uint32_t lanes;      /* 1, or the N of .vN */
    uint32_t alignment;
    uint64_t size, offset;
    bool defined, weak, constant, managed, address_taken;
    struct job_text initial;
    struct relocation *relocations;
    struct operand labels;
    struct function *function;
    unsigned visit; /* the number of the last layout_kernel call that reached it */
};

struct reference {
    struct reference *next;
    struct symbol *symbol;
};

struct function {
    bool kernel, calls_indirectly, moves_stack;
    const char *needs_cluster; /* the directive in the source that asks for clusters, or NULL */
    struct symbol *params;     /* results first */
    uint32_t result_count, param_count, param_bytes;
    struct instruction *body;
    struct reference *references; /* functions and shared variables that the body names */
    uint32_t register_count, label_count;
    uint32_t frame_bytes, frame_alignment;
    uint32_t max_threads, required_block[3], target_sm;
};

struct module {
    const char *source;
    struct symbol *variables, *functions;
    uint32_t function_count;
    unsigned visits;
};

/* Every function's first registers: the carry flag, and the top of the stack in one that has alloca. */
enum { CARRY_REGISTER, STACK_REGISTER, FIRST_DECLARED_REGISTER };

/* A function pointer's value. Each kernel is compiled into a library of its own, so this is a number that all of them
 * agree on, and not an address. */
static inline uint64_t function_pointer(const struct symbol *function)
{
    return 16 * ((uint64_t)function->number + 1);
}

/* The bits that a constant has as a value of `type`. */
uint64_t constant_bits(const struct operand *constant, enum type type);
