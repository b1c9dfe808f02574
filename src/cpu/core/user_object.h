/* User objects: reference counts whose destructor runs on one of the driver's threads. The program and graphs both hold
 * references. A graph keeps its own in a list, which the functions here take. */
#pragma once

#include "cpu/core/pointers.h"

/* Adds `count` references to the list. With `move` they are taken from the program's; otherwise they are new. */
CUresult user_references_retain(struct pointers *list, CUuserObject user, unsigned count, bool move);
CUresult user_references_release(struct pointers *list, CUuserObject user, unsigned count);

/* Gives `to` as many new references to each object as `from` has. */
CUresult user_references_copy(struct pointers *to, const struct pointers *from);

/* Releases every reference in the list, and empties it. */
void user_references_drop(struct pointers *list);
