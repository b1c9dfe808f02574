/* Parses declarations of registers, variables and parameters, with their initial values. */
#pragma once

#include "ptx/parse/parser.h"

struct linkage {
    bool linked, external, weak;
};

/* MOD_reg, MOD_global and so on if the current token names a state space, or MOD_NONE. */
enum modifier parse_peek_space(struct parser *p);
void parse_variables(struct parser *p, struct linkage linkage);
struct symbol *parse_parameter(struct parser *p);
