/* The shortcut `direct`: a copy between two servers goes from one worker to the other, and the client only gives each
 * its half. */
#pragma once

#include "client/multi/relay.h"

/* Whether a copy between the servers of these streams can go directly. The first use of a pair takes a round trip. */
bool direct_is_possible(const struct stream *to, const struct stream *from);

/* The copy follows the present work of both streams, and is done when that of both is. Sets `copy` to its number, which
 * must go to rescue_abandon if either stream fails. */
CUresult direct_copy(struct relay_end to, struct relay_end from, uint64_t *copy);
