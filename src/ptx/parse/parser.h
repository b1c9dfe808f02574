/* What the parser's files share. */
#pragma once

#include "ptx/parse/lexer.h"
#include "ptx/parse/syntax.h"

enum { SCOPE_BUCKETS = 1 << 13, MAX_NESTING = 200 };

struct parser {
    struct lexer lexer;
    struct job *job;
    struct module *module;
    struct symbol **last_variable, **last_function;
    uint32_t unit, target_sm;
    unsigned nesting; /* of braces and parentheses, bounded to protect the stack */

    struct function *function; /* being parsed, or NULL */
    struct instruction **last_instruction;
    uint32_t frame_used;

    struct binding *buckets[SCOPE_BUCKETS];
    struct binding *locals;  /* newest first */
    struct forward *forward; /* labels used and not yet found, newest first */
    unsigned depth;          /* 0 outside functions */
};

/* scope.c */

struct scope {
    struct binding *locals;
    struct forward *forward;
};

struct scope scope_open(struct parser *p);
void scope_close(struct parser *p, struct scope scope);
struct symbol *scope_new_symbol(struct parser *p, struct token name, enum symbol_kind kind);

/* `linked` makes a name at module level visible to the other units. */
void scope_bind(struct parser *p, struct token name, struct symbol *symbol, bool linked);

/* Returns NULL for an unknown name. For one of name<N>, `index` says which. */
struct symbol *scope_find(struct parser *p, struct token name, uint32_t *index);

/* The earlier declaration at module level that a new one of this name completes, or NULL. */
struct symbol *scope_find_declared(struct parser *p, struct token name, bool linked);

/* A label that gets its number when its scope closes. */
struct symbol *scope_use_label(struct parser *p, struct token name);

/* parse_operand.c */

void parse_enter(struct parser *p);
struct operand parse_constant(struct parser *p);
uint64_t parse_integer(struct parser *p, uint64_t limit, const char *what);
struct operand parse_operand(struct parser *p);

/* Operands between commas, up to and including the token `close`. */
struct operand parse_operands(struct parser *p, int close);

/* parse_variable.c */

struct linkage {
    bool linked, external, weak;
};

/* MOD_reg, MOD_global and so on if the current token names a state space, or MOD_NONE. */
enum modifier parse_peek_space(struct parser *p);
void parse_variables(struct parser *p, struct linkage linkage);
struct symbol *parse_parameter(struct parser *p);

/* parse_body.c */

void parse_block(struct parser *p);
void parse_skip_past(struct parser *p, int kind, const char *what);
