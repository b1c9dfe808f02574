/* The state of the parser, which is recursive descent with one token of look-ahead. */
#pragma once

#include "ptx/parse/lexer.h"
#include "ptx/parse/syntax.h"

enum { SCOPE_BUCKETS = 1 << 13, MAX_NESTING = 200 };

struct parser {
    struct lexer lexer;
    struct job *job;
    struct module *module;
    struct symbol **last_variable, **last_function;
    /* `unit` numbers the separately compiled unit that is being parsed, and `target_sm` is from its .target. */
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

/* Counts one more level of nesting, and fails past MAX_NESTING. The caller decrements `nesting` when it leaves. */
void parse_enter(struct parser *p);

/* Skips tokens up to and including one of that kind. `what` names it if the text ends first. */
void parse_skip_past(struct parser *p, int kind, const char *what);
