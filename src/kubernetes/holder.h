/* One lease of a claim, and the thread that holds it.
 *
 * The thread takes the lease or resumes it, through outages, and keeps the lease's folder (link/lease_folder.h) up to
 * date. If the server has lost the lease, it takes a new one, since the kubelet prepares nothing for a container that
 * restarts. If the server has ended the lease, it does not. It is also the lease's watchdog (link/watchdog_socket.h).
 */
#pragma once

#include "kubernetes/settings.h"

struct holder;

/* `question` asks the server for the lease, and is taken over. The folder is made if it is not there. Returns null,
 * with a sentence in `problem`, if no thread could start. */
struct holder *holder_start(const char *folder, const char *tenant, const struct net_name *server, json_t *question,
                            char problem[PROBLEM_SIZE]);

/* Waits until the first attempt has ended. Returns whether there is a lease that is not known to be gone; otherwise
 * `problem` says why. */
bool holder_await(struct holder *holder, char problem[PROBLEM_SIZE]);

/* Ends the lease, with any worker that is left after a few seconds, and frees the holder. If the server cannot be
 * reached, the lease ends with its grace period. */
void holder_release(struct holder *holder);
