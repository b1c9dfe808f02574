/* Lets long-suspended leases give up their contexts, and freezes a device while one comes back. The workers make the
 * checkpoints themselves; see account/checkpoint.h. */
#pragma once

#include "server/lease/table.h"

/* Does what is due on a device. Returns whether something is under way, so that the next review should come soon. */
bool checkpoints_review(struct lease_table *table, unsigned device);
