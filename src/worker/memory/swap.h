/* Decides when this worker's memory leaves the device and when it comes back; memory/stash.h moves it.
 *
 * Why a program sees only a pause. Memory leaves only while no stream has work and no helper runs a call, and it is the
 * dispatcher that moves it, so no call starts meanwhile. It is back, at the same addresses, before the dispatcher runs
 * another. To let the device's work end, the dispatcher holds back calls, but only for a while, since that work may
 * itself be waiting for one of them.
 *
 * Only the dispatcher may call these functions, except the last three. */
#pragma once

#include "account/swap.h"

#include <stddef.h>

/* Carries out the server's orders, and the moves of memory/spill.h, as far as it can without waiting. Returns whether
 * calls must wait for now. */
bool swap_holds_calls(void);

/* Call it when no call has come for a while. Pins or frees one piece of host memory, as the server's allowance says,
 * and returns whether it has. The driver's unpinning waits for the device's work, and may block other calls meanwhile,
 * on which that work may depend. So it is the dispatcher that does this, and only while there is no work. */
bool swap_use_idle_moment(void);

/* Call it before running any call. It waits until the memory is on the device, and the contexts too if
 * checkpoint/checkpoint.h has taken them away. */
void swap_bring_back(void);

/* Call it before a launch with these arguments. See spill_before_launch. */
void swap_before_launch(const void *packed, size_t size);

/* How long an idle dispatcher may sleep before it looks for orders again, or -1. */
int64_t swap_nap_us(void);

/* For a call that has run out of memory. Has the server make room, or else memory/spill.h, and returns whether to try
 * the call again. */
bool swap_make_room(struct shortage shortage);

/* Go around each call that a helper runs. */
void swap_begin_helping(void);
void swap_end_helping(void);
