/* The leases of one job, one on each server that it uses: taking them, holding them through outages, and releasing
 * them. One thread at a time may use a set. */
#pragma once

#include "pool/search.h"

struct lease_set {
    struct request request;
    struct search search;
    struct held_lease {
        struct candidate *candidate;
        char token[SERVERS_TOKEN_TEXT_SIZE];
        bool released; /* the server has confirmed that */
    } leases[LINK_MAX_SERVERS];
    size_t count;
};

/* Takes the leases. A request that waits does so through drains and restarts, and gives servers that cannot be reached
 * at first the grace period. Unless the leases are implicit, a thread for each then replaces its connection if that
 * breaks. Logs a failure, after which there is nothing to close; -EBUSY means that servers answered and had no room. */
int lease_set_acquire(struct lease_set *set, const struct pool_config *config, const struct request *request);

enum { LEASE_SET_TEXT_SIZE = LINK_MAX_SERVERS * 320 };

/* Gives the value of SERVERS_LEASE_VARIABLE through which a process uses the leases. */
void lease_set_format(const struct lease_set *set, char text[LEASE_SET_TEXT_SIZE]);

/* Stop and start the set's threads, which must not run during a fork. */
void lease_set_pause(struct lease_set *set);
void lease_set_unpause(struct lease_set *set);

/* Tells the servers the program's exit status, as a shell would give it. */
void lease_set_report(struct lease_set *set, int status);

/* Gives the leases back. The first waits a few seconds for their workers to end, so that whoever asks next finds the
 * devices free. */
void lease_set_release(struct lease_set *set);
void lease_set_release_now(struct lease_set *set);

/* Closes this process's connections and frees the set. A lease that was not released lasts for the grace period. */
void lease_set_close(struct lease_set *set);
