/* The target's side of a move: rebuilds another worker's state from what that sends. move/peer.h has the messages. */
#pragma once

#include "link/core/lane.h"

/* Runs on the thread that is to be the dispatcher, and returns when the worker is ready for the client's calls. If it
 * never will be, the process ends. */
void arrival_serve(struct lane *peer);
