/* The leases of `yonder run` and `yonder lease`: a lease set from the options, named in the environment, and watched.
 */
#pragma once

#include "pool/lease_set.h"

/* All zeros is a valid one with no leases. */
struct run_leases {
    struct lease_set set;
    int watchdog_fds[LINK_MAX_SERVERS];
    size_t watchdog_count;
};

/* Takes the leases and names them in this process's environment. Logs a failure. */
int run_leases_acquire(struct run_leases *run, const struct request *request);

/* Takes none, and names in the environment the running lease that has this number. Logs a failure. */
int run_leases_attach(const char *number);

/* Starts a watchdog for each lease, so that its devices come free at once if this process or a program is killed.
 * Call it before the programs start. Logs a failure, after which the leases must be released. */
int run_leases_watch(struct run_leases *run);

/* Returns once others can have what was held. */
void run_leases_release(struct run_leases *run);

/* For a run whose program has left processes behind: forks a process that holds the leases until no process has them in
 * its environment. */
void run_leases_detach(struct run_leases *run);
