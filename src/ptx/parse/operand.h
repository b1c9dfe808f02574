/* Parses constant expressions and operands. */
#pragma once

#include "ptx/parse/parser.h"

struct operand parse_constant(struct parser *p);
uint64_t parse_integer(struct parser *p, uint64_t limit, const char *what);
struct operand parse_operand(struct parser *p);

/* Operands between commas, up to and including the token `close`. */
struct operand parse_operands(struct parser *p, int close);
