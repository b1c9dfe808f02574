/* The client's part in a move. It connects to the target, holds back its lanes when the worker asks, and at last
 * changes over. The new worker has the same handles, addresses and counts, so nothing else in the client notices.
 * worker/move/standstill.h says why nothing is on its way at that moment. */
#pragma once

#include "client/state/remote.h"

/* Starts the thread that opens the move lane to the present worker, and does as that says. */
void move_start(struct remote *remote);
