/* Each bulk lane has a thread, which moves the blocks of bulk copies between their slots and the client. These threads
 * never call the driver, so they go on while it is blocked. */
#pragma once

#include "link/link.h"

int bulk_lane_start(struct lane *lane);
