/* Starts the session: connects to the servers, starts their drivers and reserves their addresses. */
#include "base/log.h"
#include "base/pace.h"
#include "client/api/device.h"
#include "client/cupti/redirect.h"
#include "client/logs.h"
#include "client/messages.h"
#include "client/nccl/host.h"
#include "client/rpc/receiver.h"
#include "client/rpc/sender.h"
#include "client/state/device.h"
#include "client/state/remote.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "client/support/environment.h"
#include "client/support/jax.h"
#include "client/support/shortcut.h"
#include "generated/client.h"
#include "job/own_lease.h"
#include "wire/address.h"
#include "wire/frame.h"
#include "wire/roaming.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static struct remote remotes[LINK_MAX_SERVERS];

static bool open_tried, init_tried;
static CUresult open_result, init_result;

/* Runs in the child of a fork, and drops the parent's links without closing them for the parent. As with a local
 * driver, the child can start CUDA only if its parent had not. */
static void leave_to_parent(void)
{
    for (struct remote *remote = remotes; remote < remotes + LINK_MAX_SERVERS; *remote++ = (struct remote){0}) {
        struct link *links[] = {remote->link, remote->next_link, remote->last_link};
        for (size_t i = 0; i < sizeof links / sizeof(struct link *); i++)
            if (links[i])
                link_abandon(links[i]);
    }
    starting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    bool forked = session.forked || init_tried;
    open_tried = false;
    session_ready = false;
    session = (struct session){.lost = forked, .forked = forked};
    shortcuts_disabled = 0;
    stats_forget();
    logs_forget();
}

static CUresult refusal_for(int error)
{
    return error == -ENODEV || error == -ENOENT ? CUDA_ERROR_NO_DEVICE : SESSION_LOST;
}

static CUresult connect_remote(struct remote *remote, bool cold)
{
    struct link *link;
    int error = link_connect_to(remote->index, cold ? LINK_ROLE_CUDA_COLD : LINK_ROLE_CUDA, &link);
    if (error)
        return refusal_for(error);
    remote->link = link;
    struct lane *command;
    error = link_open_lane(link, LANE_COMMAND, &command);
    if (error) {
        log_error("%s admitted this program but its worker did not answer (%s). See that server's log.",
                  link_server_name(remote->link), strerror(-error));
        return SESSION_LOST;
    }
    remote->command = remote->replies.inbox.lane = command;
    *(remote->index ? &remote[-1].next : &session.remotes) = remote;
    yd_welcome welcome;
    CUresult result = remote_ydWelcome_with(OPTIONS(.server = remote), &welcome);
    if (result)
        return result;
    remote->window = (struct span){welcome.window_base, welcome.window_size};
    remote->pool_zone = (struct span){welcome.pool_base, welcome.pool_size};
    remote->pinned_is_limited = welcome.pinned_is_limited;
    session.driver_version = MIN(session.driver_version, welcome.driver_version);
    return CUDA_SUCCESS;
}

/* A process must start on the GPU, so it waits while its lease is away. It does so with no worker, since a move needs a
 * while in which no process starts. */
static CUresult connect_at_home(struct remote *remote, unsigned index, bool cold)
{
    enum { FIRST_PAUSE_US = 250000, LONGEST_PAUSE_US = 16000000 };
    for (int64_t pause_us = FIRST_PAUSE_US;; pause_us = MIN(2 * pause_us, LONGEST_PAUSE_US)) {
        remote_init(remote, index);
        CUresult result = connect_remote(remote, cold);
        if (result != YD_ERROR_AWAY)
            return result;
        link_destroy(atomic_exchange(&remote->link, NULL));
        buffer_reset(&remote->replies.inbox.held, 0);
        buffer_reset(&remote->calls.filling, 0);
        buffer_reset(&remote->calls.in_flight, 0);
        *(index ? &remote[-1].next : &session.remotes) = NULL;
        pace_sleep(pause_us);
    }
}

static CUresult connect_locked(bool cold)
{
    static bool hooked;
    if (!hooked)
        hooked = pthread_atfork(NULL, NULL, leave_to_parent) == 0;
    if (!shortcuts_read())
        return CUDA_ERROR_INVALID_VALUE;
    messages_init();
    session.driver_version = CUDA_VERSION;
    int error = own_lease_take(), count = error ? error : link_count();
    CUresult result = count < 0 ? refusal_for(count) : CUDA_SUCCESS;
    for (int index = 0; !result && index < count; index++)
        result = connect_at_home(&remotes[index], index, cold);
    own_lease_hand_over();
    return result;
}

static CUresult open_locked(void)
{
    if (!open_tried)
        open_result = connect_locked(environment_needs_cold_worker());
    open_tried = true;
    return open_result;
}

/* Connects if need be, for the calls that CUDA allows before cuInit. */
static CUresult session_open(void)
{
    if (session_ready || session.forked)
        return session.forked ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
    pthread_mutex_lock(&starting);
    CUresult result = open_locked();
    pthread_mutex_unlock(&starting);
    return result;
}

static CUresult reserve(struct span span)
{
    if (address_reserve(span))
        return CUDA_SUCCESS;
    log_error("cannot reserve the addresses from %#lx that the device uses (%s). Lift any limit on virtual memory "
              "(ulimit -v).",
              span.start, strerror(errno));
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void drop_unused_remotes(void)
{
    for (struct remote **slot = &session.remotes, *remote; (remote = *slot);) {
        if (device_first_on(remote) >= 0) {
            slot = &remote->next;
        } else {
            *slot = remote->next;
            link_destroy(remote->link);
            remote->link = NULL;
        }
    }
}

static CUresult start_remote(struct remote *remote)
{
    CUresult result = reserve(remote->window);
    if (result)
        return result;
    /* If the program already uses those addresses, the zone is given up. The table of ranges then tells the pools'
     * memory from the program's. */
    if (!address_reserve(remote->pool_zone))
        remote->pool_zone.size = 0;
    struct lane *side = NULL;
    int error = link_open_lane(remote->link, LANE_SIDE, &side);
    remote->side = side;
    if (!error)
        error = sender_start(remote);
    if (!error)
        error = receiver_start(remote);
    if (error)
        session_lose(remote, error);
    return error ? SESSION_LOST : CUDA_SUCCESS;
}

/* A program that asks for the driver's version is connected before cuInit, and may set a variable in between. */
static CUresult replace_warm_workers(void)
{
    FOR_EACH_REMOTE (remote) {
        link_destroy(remote->link);
        remote->link = NULL;
    }
    session.remotes = NULL;
    open_result = connect_locked(true);
    return open_result ? open_result : device_init();
}

static CUresult init_locked(void)
{
    environment_read();
    CUresult result = open_locked();
    if (!result)
        result = device_init();
    if (result == YD_ERROR_WARM)
        result = replace_warm_workers();
    if (!result)
        result = reserve(ADDRESS_PINNED_ZONE);
    if (result)
        return result;
    drop_unused_remotes();
    /* The same pinned pages can be mapped by one worker only, so with several servers all of them get mirrors. */
    if (session_has_several())
        shortcuts_disabled |= 1U << SHORTCUT_SHARING;
    for (struct remote *remote = session.remotes; remote && !result; remote = remote->next)
        result = start_remote(remote);
    session_ready = !result;
    if (!result)
        logs_start();
    return result;
}

CUresult client_cuInit(unsigned int Flags)
{
    if (Flags)
        return CUDA_ERROR_INVALID_VALUE;
    jax_reveal_devices();
    redirect_cupti();
    nccl_follow_servers();
    if (session.lost || session_ready)
        return session.lost ? session_refusal() : CUDA_SUCCESS;
    pthread_mutex_lock(&starting);
    if (!init_tried)
        init_result = init_locked();
    init_tried = true;
    pthread_mutex_unlock(&starting);
    return init_result;
}

CUresult client_cuDriverGetVersion(int *driverVersion)
{
    if (!driverVersion)
        return CUDA_ERROR_INVALID_VALUE;
    /* With no server, report the newest version. cudart then goes on to cuInit, whose error gives the real cause.
     * Otherwise it would say that the driver is too old. */
    *driverVersion = session_open() == CUDA_SUCCESS ? session.driver_version : CUDA_VERSION;
    return CUDA_SUCCESS;
}
