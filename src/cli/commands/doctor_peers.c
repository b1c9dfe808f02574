/* The part of `yonder doctor` that says which servers cannot reach each other. */
#include "cli/commands/doctor.h"
#include "cli/probe/reach_probe.h"

/* Returns whether each of the two reaches the other. */
static bool judge_pair(const char *one, const char *other, const char *there, const char *back)
{
    if (*there && *back)
        doctor_say(FINDING_WARNING, "peers",
                   "%s and %s cannot reach each other, so copies between them pass through the client, no lease can "
                   "move between them, and NCCL needs YONDER_DISABLE=direct. The first says: %s. Let them connect to "
                   "each other under these names.",
                   one, other, there);
    else if (*there || *back)
        doctor_say(FINDING_WARNING, "peers",
                   "%s cannot reach %s, so no lease can move that way, and NCCL needs YONDER_DISABLE=direct. "
                   "Copies go directly all the same. It says: %s.",
                   *there ? one : other, *there ? other : one, *there ? there : back);
    return !*there && !*back;
}

void doctor_check_peers(const struct net_name *servers, unsigned count)
{
    static struct reach_table table;
    reach_probe_run(servers, count, &table);
    unsigned tried = 0;
    bool sound = true;
    for (unsigned one = 0; one < count; one++) {
        tried += table.is_tried[one];
        for (unsigned other = one + 1; other < count; other++)
            sound &= judge_pair(servers[one].text, servers[other].text, table.outcomes[one][other].problem,
                                table.outcomes[other][one].problem);
    }
    if (sound && tried > 1)
        doctor_say(FINDING_OK, "peers", "%u servers reach each other, so copies between them go directly", tried);
}
