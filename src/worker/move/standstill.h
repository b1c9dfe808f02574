/* Brings a process's use of its worker to a standstill, in which the worker's state is complete and nothing is on its
 * way.
 *
 * The client holds back its calls behind a marker. The dispatcher runs all before the marker, and parks once no stream
 * has work and no helper a call. The side lane is open until then, because that work may need it. The client then takes
 * in all that the worker has sent, and holds back the side lane behind a marker too. If the worker has had nothing more
 * to say by the time that it reads that one, neither end is waiting for the other.
 *
 * Work may be waiting for a call that is held back, so each attempt has a limit. */
#pragma once

#include "link/inbox.h"

/* ---- For the move's thread, which has the use of all that is the dispatcher's during a standstill */

/* Returns whether it has come about. Call standstill_end in any case. */
bool standstill_begin(struct lane *move_lane, int64_t patience_us);

/* When the dispatcher parked, on the monotonic clock. */
int64_t standstill_since_us(void);

/* Whether a kernel's fault has ended a context. */
bool standstill_has_fault(void);

/* Whether the worker has still said nothing since. */
bool standstill_holds(void);

void standstill_end(struct lane *move_lane);

/* ---- For the dispatcher */

void standstill_note_marker(uint64_t attempt);

/* Whether it is to park as soon as it is idle. */
bool standstill_is_due(void);
void standstill_park(void);
