/* The server's moves, as its event loop sees them: which are under way, and how the last ones have ended. */
#pragma once

#include "link/core/net.h"
#include "server/process/workers.h"

#include <jansson.h>

struct moves;

/* Ends a lease that has moved, and tells its holder. Returns whether it has one. */
typedef bool moves_hand_over(void *context, struct lease *lease, const char *server);

/* Returns null if memory is short. */
struct moves *moves_create(struct event_base *events, struct workers *workers, moves_hand_over *hand_over,
                           void *context);

/* Cancels those that are under way. Accepts null. */
void moves_destroy(struct moves *moves);

/* Where a lease is to go. */
struct destination {
    struct net_name server;
    const char *model; /* of the devices there. Only a lease that roams may have another than its own. */
    enum roam_state roaming;
};

/* Returns the answer to a question: the number of the "move", or an "error". */
json_t *moves_start(struct moves *moves, struct lease *lease, const struct destination *to, double patience_seconds);

/* Null if there is no such move of this tenant, or with null of any. */
json_t *moves_describe(const struct moves *moves, int64_t number, const char *tenant);
