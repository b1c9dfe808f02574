/* Runs the user's program so that whoever started us cannot tell that we stand between. */
#pragma once

#include <stdbool.h>

/* Holds back signals from now on, so that none ends this process before it has cleaned up. */
void program_hold_signals(void);

/* Runs the program as a child, passes signals on to it, and returns its wait status. Signals must be held. */
int program_supervise(char **argv);

/* After that: whether processes that the program started are still there, once those about to end have had a moment. */
bool program_has_survivors(void);

/* Returns the program's exit status, or dies of the signal that it died of. */
int program_mirror_end(int wait_status);
