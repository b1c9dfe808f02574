/* The parser's entry point: a module's header, its declarations, and its functions up to their bodies. */
#pragma once

#include "ptx/parse/syntax.h"

/* `source` must outlive the module. It may be several separately compiled units, one after another, each starting with
 * .version; they are linked into one module. */
struct module *parse_module(struct job *job, const char *source);
