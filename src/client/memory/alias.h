/* Refuses to register one buffer at two addresses, as two shared mappings of a file would allow. A worker would have
 * separate memory for each, so a kernel would not see through one what it had written through the other. */
#pragma once

#include "base/spans.h"

#include <cuda.h>

/* Notes which parts of files lie behind memory that is being registered. It fails if one is registered already. */
CUresult alias_claim(struct span span);

/* Forgets them, for the registration that starts at `address`. */
void alias_release(uint64_t address);
