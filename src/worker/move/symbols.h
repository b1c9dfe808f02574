/* Finds the variables in a module's code. CUDA can look one up by its name, but cannot list them. */
#pragma once

#include "base/buffer.h"

/* Appends the names of the variables in a fat binary, a cubin or PTX, each with its final zero. Cubins for another
 * major architecture than `major` are skipped. Returns null, or why a process that has loaded this code cannot be
 * moved. */
const char *symbols_list(const char *code, size_t size, unsigned major, struct buffer *names);
