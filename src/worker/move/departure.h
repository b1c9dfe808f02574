/* The source's side of a move: carries out its server's orders, on a thread of its own. link/move.h has the steps. */
#pragma once

#include "link/core/lane.h"

/* Takes over the channel on which the server gives its orders. */
void departure_start(int channel);

/* The client has opened the move lane. */
void departure_take_lane(struct lane *lane);
