/* Decides which leases' memory is on a device: answers the workers' questions for room, and orders swaps. The workers
 * move the memory themselves; see account/swap.h. lease/lending.h has the rules for what may be promised. */
#pragma once

#include "server/lease/table.h"

/* For a lease that has been granted with no room. It has none of the device until it asks. */
void swap_admit(struct lease *lease);

/* For an adopted lease. */
void swap_adopt(struct lease *lease);

/* Does what is due on a device. Returns whether something is under way, so that the next review should come soon. */
bool swap_review(struct lease_table *table, unsigned device);

/* Tells the lease's workers to swap out. Returns null, or why not, as the rest of a sentence that starts with the
 * server's name. */
const char *swap_suspend(struct lease *lease);
