#include "worker/transfer/direct_lanes.h"

#include "base/log.h"
#include "base/pace.h"
#include "worker/core/outbox.h"
#include "worker/transfer/direct_blocks.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* New lanes may come before the end of the old ones has been noticed. */
enum { MOST_LANES = 2 * DIRECT_MOST_LANES };

/* Each has a thread that sends and one that receives. The last of the two to end frees it. */
struct direct_lane {
    struct lane *lane;
    unsigned peer;
    int threads;
    bool is_broken;
};

struct peer {
    pthread_cond_t owed; /* its lanes' senders wait on it */
    unsigned lanes;
    bool has_lost_lane; /* the client has yet to be told */
};

static struct link_listener *link_listener;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards what follows, and the direct_lanes */
static struct peer peers[LINK_MAX_SERVERS];
static pthread_cond_t owed_to_client = PTHREAD_COND_INITIALIZER;

static pthread_mutex_t speaking = PTHREAD_MUTEX_INITIALIZER; /* held to say anything to the client */

static void start_thread(const char *name, void *(*body)(void *), void *argument)
{
    int error = pace_start_thread(name, body, argument);
    if (error)
        outbox_exit(error);
}

/* All senders are woken, since the one that a signal would reach may be about to end. */
static void wake(unsigned peer)
{
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(peers[peer].lanes ? &peers[peer].owed : &owed_to_client);
    pthread_mutex_unlock(&lock);
}

/* ---- On direct lanes */

static void *end_thread(struct direct_lane *self, int error)
{
    lane_shutdown(self->lane);
    pthread_mutex_lock(&lock);
    struct peer *peer = &peers[self->peer];
    if (!self->is_broken)
        log_debug("a direct lane has ended: %s.", strerror(-error));
    self->is_broken = true;
    pthread_cond_broadcast(&peer->owed);
    bool is_last = --self->threads == 0;
    if (is_last) {
        peer->lanes--;
        peer->has_lost_lane = true;
        pthread_cond_signal(&owed_to_client);
    }
    pthread_mutex_unlock(&lock);
    if (is_last) {
        lane_destroy(self->lane);
        free(self);
    }
    return NULL;
}

static bool await_output(struct direct_lane *self, struct direct_output *out)
{
    pthread_mutex_lock(&lock);
    while (!self->is_broken && !direct_blocks_next(self->peer, out))
        pthread_cond_wait(&peers[self->peer].owed, &lock);
    bool found = !self->is_broken;
    pthread_mutex_unlock(&lock);
    return found;
}

static void *send_main(void *argument)
{
    struct direct_lane *self = argument;
    int error = 0;
    for (struct direct_output out; !error && await_output(self, &out);) {
        const struct iovec parts[] = {{&out.frame, sizeof out.frame}, {(void *)out.bytes, out.frame.size}};
        error = lane_send(self->lane, parts, out.block ? 2 : 1);
        if (out.block)
            direct_blocks_end_sending(out.block);
    }
    return end_thread(self, error);
}

static int discard(struct lane *lane, size_t size)
{
    char bytes[16 << 10];
    int error = 0;
    for (size_t piece; !error && size; size -= piece)
        error = lane_receive_all(lane, bytes, piece = MIN(size, sizeof bytes));
    return error;
}

/* A worker that stands still has asked for no block. One that comes may be meant for its successor, and would be taken
 * for a repeat and confirmed. The source would then forget it, and the copy would never end. */
static void await_end_of_silence(void)
{
    pthread_mutex_lock(&speaking);
    pthread_mutex_unlock(&speaking);
}

static int receive_frame(struct direct_lane *self)
{
    struct frame frame;
    struct direct_block *block;
    void *bytes;
    int error = lane_receive_all(self->lane, &frame, sizeof frame);
    if (!error && frame.type == DIRECT_BLOCK)
        await_end_of_silence();
    if (error || !direct_blocks_hear(self->peer, &frame, &block, &bytes))
        return error ? error : -EPROTO;
    if (!block)
        return discard(self->lane, frame.size);
    error = lane_receive_all(self->lane, bytes, frame.size);
    direct_blocks_end_receiving(block, !error);
    return error;
}

static void *receive_main(void *self)
{
    int error;
    while (!(error = receive_frame(self)))
        continue;
    return end_thread(self, error);
}

static void add_lane(unsigned peer, struct lane *lane)
{
    direct_lanes_start();
    struct direct_lane *self = malloc(sizeof *self);
    if (!self)
        outbox_exit(-ENOMEM);
    *self = (struct direct_lane){.lane = lane, .peer = peer, .threads = 2};
    pthread_mutex_lock(&lock);
    if (++peers[peer].lanes > MOST_LANES)
        lane_shutdown(lane);
    pthread_mutex_unlock(&lock);
    start_thread("direct-send", send_main, self);
    start_thread("direct-receive", receive_main, self);
}

void direct_lanes_join(unsigned peer, const struct direct_invitation *invitation, struct direct_outcome *outcome)
{
    struct lane *lanes[DIRECT_MOST_LANES];
    if (link_listener_join(link_listener, invitation, lanes, outcome))
        for (unsigned i = 0; i < invitation->request.count; i++)
            add_lane(peer, lanes[i]);
}

/* ---- Through the client */

static void tell_client(enum message_type type, unsigned peer, uint64_t detail, const void *bytes, size_t size)
{
    pthread_mutex_lock(&speaking);
    outbox_put(type, peer, detail, bytes, size);
    outbox_flush();
    pthread_mutex_unlock(&speaking);
}

static void forward(unsigned peer, const struct direct_output *out)
{
    static struct {
        struct frame frame;
        uint8_t bytes[RING_SLOT_SIZE];
    } whole;
    whole.frame = out->frame;
    if (out->block) {
        memcpy(whole.bytes, out->bytes, out->frame.size);
        direct_blocks_end_sending(out->block);
    }
    tell_client(MESSAGE_FORWARD, peer, 0, &whole, sizeof whole.frame + whole.frame.size);
}

/* Returns whether there was anything to say about the peer. Releases the lock meanwhile. */
static bool serve_locked(unsigned index)
{
    struct peer *peer = &peers[index];
    struct direct_output out;
    bool has_lost_lane = peer->has_lost_lane;
    unsigned lanes = peer->lanes;
    if (!has_lost_lane && (lanes || !direct_blocks_next(index, &out)))
        return false;
    peer->has_lost_lane = false;
    pthread_mutex_unlock(&lock);
    if (has_lost_lane)
        tell_client(MESSAGE_LANE_LOST, index, lanes, NULL, 0);
    else
        forward(index, &out);
    pthread_mutex_lock(&lock);
    return true;
}

static void *forward_main(void *unused)
{
    pthread_mutex_lock(&lock);
    for (;;) {
        bool any = false;
        for (unsigned index = 0; index < LINK_MAX_SERVERS; index++)
            any |= serve_locked(index);
        if (!any)
            pthread_cond_wait(&owed_to_client, &lock);
    }
    return unused;
}

void direct_lanes_fall_silent(void)
{
    pthread_mutex_lock(&speaking);
}

void direct_lanes_end_silence(void)
{
    pthread_mutex_unlock(&speaking);
}

/* ---- Starting */

static void *collect_main(void *unused)
{
    for (struct bulk_block taken;;)
        if (ring_take(ROUTE_PEER, &taken))
            direct_blocks_add(&taken);
    return unused;
}

static void start_threads(void)
{
    start_thread("direct", collect_main, NULL);
    start_thread("direct-forward", forward_main, NULL);
}

void direct_lanes_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_threads);
}

void direct_lanes_init(struct link_listener *listener)
{
    for (unsigned index = 0; index < LINK_MAX_SERVERS; index++)
        pthread_cond_init(&peers[index].owed, NULL);
    direct_blocks_on_output(wake);
    link_listener = listener;
    link_listener_on_direct(listener, add_lane);
}
