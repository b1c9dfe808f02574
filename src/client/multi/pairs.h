/* Which pairs of this process's workers have direct lanes; see link/direct.h. A pair is joined by its first copy. */
#pragma once

#include "client/state/remote.h"

/* Returns whether the two have direct lanes, after joining them if need be. A pair that cannot be joined is logged
 * once, and is not tried again until one of the two has moved. */
bool pairs_join(struct remote *one, struct remote *other);

/* Notes that a worker has lost its last lane to a peer. It never waits. */
void pairs_note_parted(const struct remote *remote, const struct remote *peer);

/* Notes that a new worker has taken the remote's place. It never waits. */
void pairs_note_moved(const struct remote *remote);
