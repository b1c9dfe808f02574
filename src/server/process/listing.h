/* Which processes a client's NVML shows: those of its own lease, on its own machine. A client that runs under no lease
 * sees its tenant's processes that run under none either, since each of those has an implicit lease to itself. */
#pragma once

#include "server/lease/lease.h"

/* Adds a worker's client to the answer, if the asker may see it and it has a context on the device in question. */
void listing_add(struct process_answer *answer, const struct process_question *question, const struct lease *asker,
                 const struct lease *lease, unsigned slot, pid_t worker_pid);
