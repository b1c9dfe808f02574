/* Has a server move a lease, to the best of the other servers that takes it. */
#pragma once

#include "pool/config.h"

#include <jansson.h>

struct mover {
    struct pool_config targets;
    double patience_seconds;
    bool json;
};

enum lease_fate { LEASE_MOVED, LEASE_STAYS, LEASE_OVER };

/* Reads --to, --patience and --json. Logs a failure. */
int mover_open(struct mover *mover);
void mover_close(struct mover *mover);

/* `source` is a server's status, and `lease` one of its leases. Prints where that has gone, or logs why it has not. */
enum lease_fate mover_move(const struct mover *mover, const json_t *source, const json_t *lease);
