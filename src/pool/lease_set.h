/* The leases that a run holds: how it gets them, hands them to its processes and gives them back. */
#pragma once

#include "pool/search.h"

struct holding {
    struct search search;
    struct hold {
        struct member *member;
        char token[SERVERS_TOKEN_TEXT_SIZE];
        int watchdog_fd; /* -1 if the lease has no watchdog */
    } holds[LINK_MAX_SERVERS];
    size_t count;
};

/* Takes the leases, waiting for them if the request says so, and names them in the environment. Logs a failure. */
int holding_acquire(struct holding *holding, const struct request *request);

/* Starts a watchdog for each lease, so that its devices come free at once if this process or a program is killed.
 * Call it before the programs start. Logs a failure, after which the leases must be released. */
int holding_watch(struct holding *holding);

/* Tells the servers how the program ended: as a shell would give its status. */
void holding_report(struct holding *holding, int status);

/* Returns once others can have what was held. */
void holding_release(struct holding *holding);

/* Leaves a process behind that holds the leases until no process has them in its environment. */
void holding_bequeath(struct holding *holding);
