/* Parses the statements of a function. */
#pragma once

#include "ptx/parse/parser.h"

/* From an opening brace to its closing one. */
void parse_block(struct parser *p);
