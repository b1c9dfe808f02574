/* Waiting until a word in memory meets a condition, as cuStreamWaitValue32 and cuStreamWaitValue64 describe it. */
#pragma once

#include "cpu/core/driver.h"

/* Needs no lock. */
bool wait_value_is_met(const CUstreamBatchMemOpParams *op);

/* Returns when the condition is met or the context has failed. Call it without the lock. */
void wait_value_poll(const CUstreamBatchMemOpParams *op, CUcontext context);
