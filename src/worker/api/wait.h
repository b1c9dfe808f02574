/* What the waits for streams and for events share. The dispatcher polls the device itself, which saves two hand-offs
 * between threads, until another call arrives. It then defers the wait to a helper thread. */
#pragma once

#include "wire/call.h"

/* One pause between two polls of the device: the longer since `since_us`, the longer the pause. Returns false if
 * another call has arrived. The present call's inputs are no longer valid afterwards. */
bool wait_pause(int64_t since_us);

/* Returns `result`. Unless that says that the work is unfinished, first puts in the outbox all that the finished work
 * has written to the client's memory, so that it arrives before the reply. */
CUresult wait_conclude(CUresult result);
