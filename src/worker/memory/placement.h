/* Chooses the side that each block of a lease that may spill lies on, and keeps the lease's charges in step.
 * memory/spill.h says when blocks may move. Only the dispatcher may call these functions. */
#pragma once

#include "worker/memory/physical.h"

/* Charges the lease, and takes new memory for a chunk: on the device as far as there is room, and the rest on the
 * host. */
CUresult placement_create(struct span span, struct physical *physical);

enum placement_aim {
    PLACEMENT_BY_HEAT,    /* the hottest spilled blocks, in exchange for much colder ones */
    PLACEMENT_FOR_LAUNCH, /* those that are foreseen and in use, in exchange for any that are neither */
};

/* Whether placement_improve would move anything. */
bool placement_could_improve(enum placement_aim aim);

/* These two move blocks, and so need a safe point. */

/* Brings blocks to the device until `deadline_us`. */
void placement_improve(enum placement_aim aim, int64_t deadline_us);

/* Spills the coldest blocks until the reservation has room for `bytes` more. Returns whether it has. */
bool placement_clear(uint64_t bytes);

/* Whether that could succeed. */
bool placement_could_clear(uint64_t bytes);
