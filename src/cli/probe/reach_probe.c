#include "cli/probe/reach_probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ANSWER_US = 40000000 }; /* longer than any attempt of the worker's */

struct member {
    struct link *link;
    struct lane *lane;
};

/* The worker sends a byte once it takes lanes. */
static bool connect_member(const struct net_name *server, struct member *member)
{
    servers_override(&(struct server_entry){.name = *server}, 1);
    int status = link_connect(LINK_ROLE_PROBE, &member->link);
    servers_override(NULL, 0);
    return status == 0 && link_open_lane(member->link, REACH_LANE, &member->lane) == 0 &&
           lane_receive_by(member->lane, &(char){0}, 1, deadline_in(ANSWER_US)) == 0;
}

static void hear_outcome(const struct member *member, struct direct_outcome *outcome)
{
    if (lane_receive_by(member->lane, outcome, sizeof *outcome, deadline_in(ANSWER_US)) < 0) {
        lane_shutdown(member->lane);
        snprintf(outcome->problem, sizeof outcome->problem, "its worker does not answer");
    }
    outcome->problem[sizeof outcome->problem - 1] = '\0';
}

/* All servers connect at once, each to the one that is `step` places on. So no worker has two guests at a time, whose
 * claims could overtake each other. */
static void run_round(const struct member *members, unsigned count, unsigned step, struct reach_table *table)
{
    bool is_asked[LINK_MAX_SERVERS];
    for (unsigned guest = 0; guest < count; guest++) {
        unsigned host = (guest + step) % count;
        if (!(is_asked[guest] = table->is_tried[guest] && table->is_tried[host]))
            continue;
        struct direct_invitation invitation;
        link_invite(members[host].link, guest, 1, &invitation);
        lane_send_bytes(members[guest].lane, &invitation, sizeof invitation);
    }
    for (unsigned guest = 0; guest < count; guest++)
        if (is_asked[guest])
            hear_outcome(&members[guest], &table->outcomes[guest][(guest + step) % count]);
}

void reach_probe_run(const struct net_name *servers, unsigned count, struct reach_table *out)
{
    struct member members[LINK_MAX_SERVERS] = {0};
    *out = (struct reach_table){0};
    for (unsigned i = 0; i < count; i++)
        out->is_tried[i] = connect_member(&servers[i], &members[i]);
    for (unsigned step = 1; step < count; step++)
        run_round(members, count, step, out);
    for (unsigned i = 0; i < count; i++)
        link_destroy(members[i].link);
}

static void drop_lane(unsigned peer, struct lane *lane)
{
    (void)peer;
    lane_destroy(lane);
}

/* A guest's handshake may be under way at the end, so no handler is run at exit. */
void reach_probe_serve(struct link_listener *listener, struct lane *lane)
{
    link_listener_on_direct(listener, drop_lane);
    struct direct_invitation invitation;
    int status = lane_send_bytes(lane, "", 1);
    while (status == 0 && lane_receive_all(lane, &invitation, sizeof invitation) == 0) {
        struct lane *lanes[DIRECT_MOST_LANES];
        struct direct_outcome outcome = {""};
        if (link_listener_join(listener, &invitation, lanes, &outcome))
            for (unsigned i = 0; i < invitation.request.count; i++)
                lane_destroy(lanes[i]);
        status = lane_send_bytes(lane, &outcome, sizeof outcome);
    }
    _exit(EXIT_SUCCESS);
}
