/* What a server counts for its leases' contexts, which lie outside their memory: on the device, or in host memory while
 * they are checkpointed. These functions change nothing; lease/checkpoints.h gives the orders. */
#pragma once

#include "server/config/settings.h"
#include "server/lease/lease.h"

/* What is counted for one process on one device, with its modules' code. */
uint64_t contexts_unit(const struct server_config *config);

/* The same for the first process of a lease with that reservation. A lease may reserve a whole device, so its contexts
 * count only as far as there is room beside it. */
uint64_t contexts_first(const struct server_config *config, unsigned device, uint64_t reservation);

struct context_bytes {
    uint64_t all;      /* for each process with a context on the device, and at least for one */
    uint64_t resident; /* the same without those that are checkpointed */
};

/* For one of an active lease's claims. */
struct context_bytes contexts_of(const struct server_config *config, const struct lease *lease,
                                 const struct claim *claim);

/* How many of an active lease's workers are in one of these states of account/checkpoint.h. */
unsigned contexts_count(const struct lease *lease, enum checkpoint_state first, enum checkpoint_state last);

/* The host memory that counts against the swap-size for an active lease's checkpoints. */
uint64_t contexts_host_bytes(const struct lease *lease);
