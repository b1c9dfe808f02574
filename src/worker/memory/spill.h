/* Decides when blocks move between the device and host memory, in a lease that may spill; memory/placement.h says
 * which. A block is right on either side, so moving is never needed for a kernel's sake, but only for its speed.
 *
 * Why a program sees only a pause. A block has no mapping for a moment, and a write to it during its copy would be
 * lost. So blocks move only at a *safe point*: no stream has work and no helper runs a call. It is the dispatcher that
 * moves them, so no call starts meanwhile, and each is back at its address with its bytes before one does. Another
 * process can reach only exported chunks, which never move.
 *
 * Why it cannot thrash. A block replaces another only with a clear lead in heat, or if it is in use and the other is
 * not. And since heat is a guess, each round
 * of moves is followed by a rest four times as long. A program that offers no safe point has its calls held back, for
 * at most a tenth of its time, since its work may be waiting for one of them.
 *
 * Only the dispatcher may call these functions, except the last two. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Moves blocks if that is due and safe. Returns whether calls must wait for now. `may_improve` is false while the lease
 * is to be swapped out. */
bool spill_holds_calls(bool is_helped, bool may_improve);

/* Call it before a launch with these arguments. Scattered atomics in host memory are hundreds of times slower than on
 * the device, and by the time that heat would bring a block in, many launches are queued. So if two kernels name a
 * block in quick succession, the second waits for a safe point and for the block. `helping` counts the helpers that run
 * a call. */
void spill_before_launch(const void *packed, size_t size, const atomic_int *helping);

/* Whether an idle dispatcher should look again soon. */
bool spill_is_pending(void);

/* Asks the dispatcher for room in the reservation, for memory that cannot spill. Returns false while another thread's
 * request is open. */
bool spill_request_room(uint64_t bytes);

enum spill_answer { SPILL_NONE_YET, SPILL_CLEARED, SPILL_REFUSED };

/* For the thread that has asked. Any answer but the first closes the request. */
enum spill_answer spill_answer(void);
