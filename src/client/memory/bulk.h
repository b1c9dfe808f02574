/* The threads that serve a worker's requests for the blocks of large copies, each on a bulk lane of its own. */
#pragma once

#include "client/state/remote.h"

/* `mirror_wanted` is called when a block holds the address of memory that is yet to be mirrored. */
void bulk_init(void (*mirror_wanted)(void));

/* Must come before the first large copy with that worker. Later calls do nothing. */
void bulk_start(struct remote *remote);
