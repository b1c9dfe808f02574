/* Shares out the swap-size from moment to moment. lease/lending.h has already promised that it covers every swap.
 *
 * Pinning host memory takes longer than copying into it, and freeing takes about as long. So workers also hold a
 * *surplus*: memory that they have pinned ahead of a swap, or have yet to free after one. Each lease has an *allowance*
 * for that, out of what no swap needs now. When one does, allowances are taken back, and the swap waits until the
 * surplus is really gone. So the sum that workers hold stays within the swap-size. */
#pragma once

#include "server/lease/table.h"

/* Sets the allowances of all the server's leases, and lets those go on whose host memory has become free. Call it after
 * lease/swap.h has reviewed the devices. */
void host_room_review(struct lease_table *table);
