/* The sandbox's files and TCP ports, by Landlock. That also keeps a worker from the memory and the descriptors of every
 * process but its own children. */
#pragma once

#include "server/process/sandbox.h"

bool sandbox_paths_are_enforced(void);

/* Returns a set of rules, or a negative errno. It is drawn up as the server's user, who can see what to leave out. */
int sandbox_paths_draw(const struct sandbox *sandbox, const struct sandbox_scope *scope);

/* Takes over the rules. */
int sandbox_paths_enforce(int rules);
