/* The claims that are prepared on this node. Each has a folder in the state folder, from which a plug-in that starts
 * takes it up again. Any thread may call these, and calls for one claim take turns. */
#pragma once

#include "kubernetes/settings.h"

/* Takes the state folder for this process, and goes on holding the leases of the claims in it. Logs a failure. */
int claims_restore(void);

/* Takes the claim's leases, unless it has them, and writes its CDI file. Returns the leases as allocation_plan gives
 * them; or null, with a sentence in `problem`. A claim that was not prepared before is then left with nothing. */
json_t *claims_prepare(const char *namespace, const char *name, const char *uid, char problem[PROBLEM_SIZE]);

/* Ends the claim's leases and removes its files, if it has any. */
void claims_unprepare(const char *uid);

/* Unprepares the claims that Kubernetes no longer has, which a kubelet that has lost its own records never does. */
void claims_collect_garbage(void);

/* Waits a few seconds for the calls in progress, and lets no other begin. The leases stay for the next plug-in. */
void claims_stop(void);
