/* Finds out, in a child process that nobody would miss, whether a checkpoint comes back here. A driver may save a
 * process and then fail or hang in restoring it, because of the sandbox, a container or the machine's other GPUs. */
#pragma once

enum trial_outcome { TRIAL_UNTRIED, TRIAL_RUNNING, TRIAL_PASSED, TRIAL_FAILED };

/* For the dispatcher. Neither waits. The child takes a context, and a trial that finds no room for that counts as
 * untried. */
void trial_start(void);
enum trial_outcome trial_poll(void);

#define TRIAL_ROLE "--trial"

/* The child, once it has loaded the driver. Returns its exit status. */
int trial_main(void);
