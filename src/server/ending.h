/* Ends leases that their clients have not released: on request, at a limit, or for a key that is revoked. */
#pragma once

#include "server/control.h"

/* Kills the lease's workers, and tells its holder and its programs the reason. Its devices come free once the workers
 * are dead. It may close the holder's session. A lease that is ending already keeps its first reason. */
void ending_end_lease(struct control *control, struct lease *lease, enum ending_cause cause, const char *reason);

/* Ends the leases whose keys are no longer in the configuration. */
void ending_revoke(struct control *control);

/* Starts the timer that ends leases at a drain's deadline, at their tenants' limits on time, when their workers have
 * been killed, or when their ranks do not fit. Returns false if memory is short. */
bool ending_start(struct control *control);
void ending_stop(struct control *control);

/* A moves_hand_over, whose context is the control. The lease's CUDA workers end when their clients have left them. */
bool ending_hand_over(void *context, struct lease *lease, const char *server);
