/* The receiving end of the command lane. Only the dispatcher reads it. */
#pragma once

#include "link/link.h"
#include "wire/frame.h"

/* How long the dispatcher polls for the next call before it sleeps. */
enum { COMMANDS_SPIN_US = 2000 };

void commands_init(struct lane *lane);
struct lane *commands_lane(void);

/* Returns the next call if it has been received already, and otherwise null. It does not read the lane. */
struct frame *commands_take(void);

/* Reads the lane without blocking, and returns whether a whole call is there. Frames that were taken before are no
 * longer valid afterwards. Ends the worker if the lane is lost. */
bool commands_poll(void);

/* Whether calls that were read earlier have been put off, so that the dispatcher must not stay in a wait. */
void commands_note_backlog(bool any);
bool commands_have_backlog(void);
