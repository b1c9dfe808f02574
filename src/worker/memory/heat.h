/* How much each block of a lease that may spill is used, as far as the addresses in the program's calls tell.
 *
 * A block's *heat* is how often it has been named lately. A copy names its bytes. A kernel's argument says only where
 * an array begins, so it names the rest of its chunk, up to the next block in which some argument has lately pointed.
 * Time is counted in the bytes that are named, and not by the clock: heat halves once in each *epoch*, in which all the
 * process's memory could have been named many times over. So a pause cools nothing, and a long sweep does not forget
 * its beginning.
 *
 * Only the dispatcher may call these functions. */
#pragma once

#include "worker/memory/blocks.h"

/* Whether this thread's calls are the program's and count: only ever the dispatcher's, in a lease that may spill. Ask
 * before calling the next two. */
extern _Thread_local bool heat_listens;

/* A size of 0 stands for a kernel's argument. Addresses outside the arena are ignored. */
void heat_name(struct span range);

/* Names all that a kernel's packed arguments point to. */
void heat_name_arguments(const void *packed, size_t size);

/* ---- The next launch. A block is *in use* if a kernel has named it since less than `reach` bytes were named. */

/* Looks at a launch's arguments before they are named. Returns whether they point to a spilled block that is in use. */
bool heat_foresee(const void *packed, size_t size, uint64_t reach);

/* Both go by the last heat_foresee. */
bool heat_is_in_use(const struct block *block);
bool heat_is_foreseen(const struct block *block);

/* ---- Results */

float heat_of(const struct block *block);

/* Returns whether a spilled block has been named since the last call. */
bool heat_take_stir(void);
