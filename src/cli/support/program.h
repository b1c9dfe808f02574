/* Runs the user's program as a child, and passes on its signals, stops and exit status, so that the caller sees what it
 * would see of the program alone. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Holds back signals from now on, so that none ends this process before it has cleaned up. */
void program_hold_signals(void);

/* Undoes program_hold_signals. A signal that came meanwhile takes effect now. */
void program_release_signals(void);

/* Passes signals on to a child until it ends, and returns its wait status. Signals must be held. */
int program_wait(pid_t program);

/* Runs the program as a child, passes signals on to it, and returns its wait status. Signals must be held. */
int program_supervise(char **argv);

/* After program_supervise: whether any processes that the program started are still running. Those about to end get a
 * moment to do so. */
bool program_has_survivors(void);

/* Returns the program's exit status, or dies of the signal that it died of. */
int program_mirror_end(int wait_status);
