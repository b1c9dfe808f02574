/* yonder-worker DRIVER [--warm]: serves one client, with a driver of its own. The server starts it, and it
 * may start itself in another role; see checkpoint/child.h. */
#include "account/listener.h"
#include "account/swap.h"
#include "base/log.h"
#include "base/os/mmap_base.h"
#include "base/pace.h"
#include "worker/addresses/heaps.h"
#include "worker/api/context.h"
#include "worker/arrival.h"
#include "worker/checkpoint/checkpoint.h"
#include "worker/checkpoint/child.h"
#include "worker/checkpoint/gauge.h"
#include "worker/checkpoint/history.h"
#include "worker/checkpoint/trial.h"
#include "worker/code/cache.h"
#include "worker/core/device.h"
#include "worker/core/outbox.h"
#include "worker/core/output.h"
#include "worker/core/seal.h"
#include "worker/core/space.h"
#include "worker/dispatch.h"
#include "worker/move/departure.h"
#include "worker/network/network_lane.h"
#include "worker/sync/side_lane.h"
#include "worker/transfer/bulk_lane.h"
#include "worker/transfer/direct_lanes.h"

#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

static struct lane *_Atomic command;

/* A worker that is to take another's place gets the peer lane first. Its client connects before anything comes on it.
 */
static void *dispatcher_main(void *peer)
{
    if (peer)
        arrival_serve(peer);
    if (!command)
        outbox_exit(-EPROTO);
    dispatch_serve(command);
}

static int start_lane(unsigned index, struct lane *lane)
{
    static bool has_peer;
    switch (index) {
    case LANE_PEER:
        has_peer = true;
        return command ? -EPROTO : pace_start_thread("dispatcher", dispatcher_main, lane);
    case LANE_COMMAND:
        command = lane;
        return has_peer ? 0 : pace_start_thread("dispatcher", dispatcher_main, NULL);
    case LANE_SIDE:
        return side_lane_start(lane);
    case LANE_NETWORK:
        return network_lane_start(lane);
    case LANE_MOVE:
        departure_take_lane(lane);
        return 0;
    default:
        return bulk_lane_start(lane);
    }
}

int main(int argc, char **argv)
{
    mmap_base_restore_limits();
    if (argc < 2) {
        log_error("only \"yonder serve\" starts a worker.");
        return 2;
    }
    bool is_gauge = argc > 3 && strcmp(argv[2], GAUGE_ROLE) == 0,
         is_trial = argc > 2 && strcmp(argv[2], TRIAL_ROLE) == 0;
    if (is_gauge || is_trial)
        child_close_inherited(argv[1]);
    if (is_gauge)
        _exit(gauge_main(argv[1], argv[3]));
    if (!space_confine() || !output_divert()) {
        log_error("a worker cannot lay out its addresses. Lift any limit on the server's virtual memory (ulimit -v).");
        return 1;
    }
    /* Polling threads sleep for tens of microseconds. The default timer slack of 50 us would add to every such wait. */
    prctl(PR_SET_TIMERSLACK, 1000);
    device_load(argv[1]);
    heaps_start();
    checkpoint_init(argv[1]);
    if (is_trial)
        _exit(trial_main());
    if (argc > 2 && strcmp(argv[2], "--warm") == 0 && device_start(&(int){0}) == CUDA_SUCCESS)
        context_warm();

    static struct link_grant grant;
    struct link_listener *listener;
    if (account_open_listener(LINK_CONTROL_FD, &grant, &listener) < 0)
        _exit(0);
    if (account_swap_terms()->checkpoints)
        history_init();
    /* The server starts us in that folder, which our user may be unable to reach from the root. */
    cache_init(!*grant.cache_folder || access(grant.cache_folder, X_OK) == 0 ? grant.cache_folder : ".");
    seal_init(&grant);
    link_listener_on_move(listener, departure_start);
    direct_lanes_init(listener);
    network_lane_init(listener);
    unsigned index;
    for (struct lane *lane; link_listener_accept(listener, &index, &lane) == 0;) {
        int error = start_lane(index, lane);
        if (error)
            outbox_exit(error);
    }
    /* The dispatcher ends the process when its client has gone. */
    if (!command)
        _exit(0);
    for (;;)
        pause();
}
