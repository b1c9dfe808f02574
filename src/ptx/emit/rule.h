/* The instructions that compute one value from their operands. Each is a row in a table of C expressions. */
#pragma once

#include "ptx/emit/emitter.h"

instruction_emitter emit_by_rule;
