/* The threads that serve a worker's requests for the blocks of large copies, each on a bulk lane of its own. */
#pragma once

#include "client/state/remote.h"

/* Must come before the first large copy with that worker. Later calls do nothing. */
void bulk_start(struct remote *remote);
