/* Finds out which servers can open direct lanes to which. It joins the workers of link probes, which load no driver,
 * just as a program's workers are joined. */
#pragma once

#include "link/direct.h"
#include "link/link.h"

/* The lane of a link probe on which its worker takes invitations. */
enum { REACH_LANE = PROTOCOL_MAX_LANES - 1 };

struct reach_table {
    bool is_tried[LINK_MAX_SERVERS]; /* false for a server that has given no worker, which has been logged */
    struct direct_outcome outcomes[LINK_MAX_SERVERS][LINK_MAX_SERVERS]; /* by who connects, and then to whom */
};

/* Tries each pair of at most LINK_MAX_SERVERS servers, both ways. */
void reach_probe_run(const struct net_name *servers, unsigned count, struct reach_table *out);

/* The worker's end. It ends the process when the client has gone. */
_Noreturn void reach_probe_serve(struct link_listener *listener, struct lane *lane);
