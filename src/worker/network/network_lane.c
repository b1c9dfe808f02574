#include "worker/network/network_lane.h"

#include "base/pace.h"
#include "link/inbox.h"
#include "worker/core/outbox.h"
#include "worker/network/connection.h"

#include <errno.h>

enum { SPIN_US = 200, KEEP_SIZE = 1 << 20 };

static struct link_listener *link_listener;

static pthread_mutex_t speaking = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* held to send; guards the lane's coming */
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;
static struct lane *client;

static _Atomic uint64_t flag_frames;
static _Atomic int64_t heard_us; /* when the last frame came. A kernel's answer often follows. */

static void send_bytes(const void *bytes, size_t size)
{
    pthread_mutex_lock(&speaking);
    while (!client)
        pthread_cond_wait(&opened, &speaking);
    int error = lane_send_bytes(client, bytes, size);
    pthread_mutex_unlock(&speaking);
    if (error)
        outbox_exit(error);
}

static void tell(struct frame frame)
{
    send_bytes(&frame, sizeof frame);
}

static void *read_main(void *lane)
{
    struct inbox inbox = {.lane = lane};
    for (;;) {
        int state = inbox_poll(&inbox);
        if (state > 0) {
            const struct frame *frame = inbox_take(&inbox);
            state = connections_hear(frame) ? state : -EPROTO;
            flag_frames += frame->type == NETWORK_FLAGS;
            heard_us = pace_now_us();
        } else if (state == 0 && !pace_spin(heard_us, SPIN_US)) {
            lane_wait(lane, -1);
        }
        if (state < 0)
            outbox_exit(state);
    }
    return NULL;
}

static void *poll_main(void *unused)
{
    struct buffer frames = {0};
    for (int64_t since = pace_now_us();;) {
        connections_scan(&frames);
        if (frames.failed)
            outbox_exit(-ENOMEM);
        if (frames.size) {
            send_bytes(frames.bytes, frames.size);
            buffer_reset(&frames, KEEP_SIZE);
            since = pace_now_us();
        }
        since = heard_us > since ? heard_us : since;
        if (!pace_spin(since, SPIN_US))
            connections_rest(since);
    }
    return unused;
}

void network_lane_init(struct link_listener *listener)
{
    static const struct link_network_hooks hooks = {connection_expects_lane, connection_add_lane};
    connections_init(tell);
    link_listener = listener;
    link_listener_on_network(listener, &hooks);
}

int network_lane_start(struct lane *lane)
{
    pthread_mutex_lock(&speaking);
    client = lane;
    pthread_cond_broadcast(&opened);
    pthread_mutex_unlock(&speaking);
    int error = pace_start_thread("nccl", read_main, lane);
    return error ? error : pace_start_thread("nccl-flags", poll_main, NULL);
}

bool network_lane_join(uint32_t number, const struct direct_invitation *invitation, struct direct_outcome *outcome)
{
    struct lane *lanes[DIRECT_MOST_LANES];
    bool joined = link_listener_join(link_listener, invitation, lanes, outcome);
    for (unsigned i = 0; joined && i < invitation->request.count; i++)
        connection_add_lane(number, lanes[i]);
    return joined;
}

/* The client has sent them already, so this is short. */
void network_lane_await_flags(uint64_t count)
{
    for (int64_t since = pace_now_us(); flag_frames < count;)
        if (!pace_spin(since, SPIN_US))
            pace_sleep(pace_nap_us(since));
}
