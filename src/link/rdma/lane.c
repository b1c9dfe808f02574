/* Each RDMA write carries a 32-bit immediate number. For a write of bytes that is their count. A write of no bytes is a
 * credit: it hands back the ring space that the reader has emptied and the queue entries that it has polled, so a
 * sender never overruns either. */
#include "link/rdma/lane.h"

#include "base/pace.h"
#include "link/core/lane.h"
#include "link/core/net.h"
#include "link/rdma/queue.h"
#include "link/tls/tls.h"

#include <endian.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    STEP_SIZE = 32 << 10, /* written at a time, so that copying and the wire overlap */
    /* A credit goes out when a quarter of the ring or of the writes is owed, so at most ten are unpolled at once. */
    MOST_WRITES = RDMA_QUEUE_DEPTH - 16,
    CREDIT_FLAG = 1 << 30,
    CREDIT_WRITES_SHIFT = 20,  /* a credit has its count of bytes below this bit, and its count of writes from it up */
    POLLS_PER_CHECK = 1 << 14, /* a thread that polls checks the TCP connection once in this many empty polls */
    PROBE_US = 3000000,
    LINGER_US = 1000000,
};

struct rdma_lane {
    struct lane lane;
    struct lane *socket;
    atomic_int error;
    bool abandoned;

    pthread_mutex_t lock; /* guards what follows, but for the rings' bytes */
    pthread_cond_t changed;
    struct rdma_queue queue;
    bool watched;   /* one thread sleeps on the completion channel for all waiters, and will broadcast `changed` */
    bool peer_gone; /* the TCP connection has ended; what has arrived can still be read */
    unsigned room_seekers;
    unsigned idle_polls;

    /* Bytes, modulo 2^32. `sent` changes only in the sender's thread, and `received` in the receiver's. */
    unsigned sent, completed, credited;
    unsigned arrived, received;
    unsigned writes_in_progress, writes_uncredited;
    unsigned bytes_owed, writes_owed;
};

static unsigned smaller(size_t a, unsigned b)
{
    return a < b ? (unsigned)a : b;
}

/* Shutting the TCP connection down wakes the threads that sleep at both ends. */
static int fail(struct rdma_lane *self, int error)
{
    atomic_compare_exchange_strong(&self->error, &(int){0}, error);
    lane_shutdown(self->socket);
    return self->error;
}

static void lose_peer_locked(struct rdma_lane *self)
{
    self->peer_gone = true;
    lane_shutdown(self->socket);
}

static void write_locked(struct rdma_lane *self, unsigned offset, unsigned size, uint32_t number)
{
    self->writes_in_progress++;
    if (rdma_queue_write(&self->queue, offset, size, number) < 0)
        lose_peer_locked(self);
}

static void pay_locked(struct rdma_lane *self)
{
    if ((self->bytes_owed < RDMA_RING_SIZE / 4 && self->writes_owed < MOST_WRITES / 4) ||
        self->writes_in_progress == RDMA_QUEUE_DEPTH || self->peer_gone)
        return;
    write_locked(self, 0, 0, CREDIT_FLAG | self->writes_owed << CREDIT_WRITES_SHIFT | self->bytes_owed);
    self->bytes_owed = self->writes_owed = 0;
}

/* Takes the immediate number of a write that has arrived. Returns false if the peer claims to have sent, or credits,
 * more than is possible. */
static bool take_number_locked(struct rdma_lane *self, uint32_t number)
{
    if (!(number & CREDIT_FLAG)) {
        if (number > RDMA_RING_SIZE - (self->arrived - self->received))
            return false;
        self->arrived += number;
        self->writes_owed++;
        return true;
    }
    unsigned bytes = number % (1U << CREDIT_WRITES_SHIFT), writes = (number ^ CREDIT_FLAG) >> CREDIT_WRITES_SHIFT;
    if (bytes > self->sent - self->credited || writes > self->writes_uncredited)
        return false;
    self->credited += bytes;
    self->writes_uncredited -= writes;
    return true;
}

static void take_completion_locked(struct rdma_lane *self, const struct ibv_wc *completion)
{
    if (completion->status != IBV_WC_SUCCESS) {
        lose_peer_locked(self);
    } else if (!(completion->opcode & IBV_WC_RECV)) {
        self->completed += (unsigned)completion->wr_id;
        self->writes_in_progress--;
    } else if (!take_number_locked(self, be32toh(completion->imm_data))) {
        fail(self, -EBADMSG);
    } else if (rdma_queue_expect(&self->queue) < 0) {
        lose_peer_locked(self);
    }
}

static void drain_locked(struct rdma_lane *self)
{
    struct ibv_wc completions[16];
    int count;
    do {
        count = ibv_poll_cq(self->queue.completions, sizeof completions / sizeof *completions, completions);
        for (int i = 0; i < count; i++)
            take_completion_locked(self, &completions[i]);
    } while (count == sizeof completions / sizeof *completions);
    if (count < 0)
        lose_peer_locked(self);
    pay_locked(self);
}

/* Sleeps on the completion channel and the TCP connection. The lock is released meanwhile. */
static void watch_locked(struct rdma_lane *self, int64_t timeout_us)
{
    struct pollfd watches[] = {{.fd = self->queue.channel->fd, .events = POLLIN},
                               {.fd = socket_lane_fd(self->socket), .events = POLLRDHUP}};
    const struct timespec limit = {timeout_us / 1000000, timeout_us % 1000000 * 1000};
    self->watched = true;
    pthread_mutex_unlock(&self->lock);
    ppoll(watches, 2, timeout_us < 0 ? NULL : &limit, NULL);
    pthread_mutex_lock(&self->lock);
    self->watched = false;
    if (watches[0].revents)
        rdma_queue_clear_events(&self->queue);
    if (watches[1].revents)
        self->peer_gone = true;
    drain_locked(self); /* what the peer wrote before it left still counts */
    pthread_cond_broadcast(&self->changed);
}

typedef bool condition(const struct rdma_lane *self);

static bool is_settled_locked(struct rdma_lane *self, condition *holds)
{
    if (!self->error && !holds(self))
        drain_locked(self);
    return self->error || self->peer_gone || holds(self);
}

/* Waits until the condition holds or the lane is lost. Returns false at the deadline, which is negative for none. */
static bool await_locked(struct rdma_lane *self, condition *holds, int64_t deadline)
{
    while (!is_settled_locked(self, holds)) {
        int64_t left = deadline < 0 ? -1 : deadline_left(deadline);
        if (left == 0)
            return false;
        /* Arm the queue, so that any later completion wakes the sleeping thread, whichever thread polls it. Completions
         * of our own writes need to do so only while a sender, or a credit, waits for room. */
        bool only_arrivals = !self->room_seekers && self->writes_in_progress < MOST_WRITES;
        if (ibv_req_notify_cq(self->queue.completions, only_arrivals))
            lose_peer_locked(self);
        if (is_settled_locked(self, holds))
            break;
        if (!self->watched)
            watch_locked(self, left);
        else if (deadline < 0)
            pthread_cond_wait(&self->changed, &self->lock);
        else
            pace_wait(&self->changed, &self->lock, deadline - pace_now_us());
    }
    return true;
}

/* A range of the ring is free once the adapter has finished reading our copy of it and the peer has credited its own.
 */
static unsigned room(const struct rdma_lane *self)
{
    unsigned unread = self->sent - self->credited, unfinished = self->sent - self->completed;
    return RDMA_RING_SIZE - (unread > unfinished ? unread : unfinished);
}

static bool can_write(const struct rdma_lane *self)
{
    return room(self) > 0 && self->writes_in_progress < MOST_WRITES && self->writes_uncredited < MOST_WRITES;
}

static bool has_bytes(const struct rdma_lane *self)
{
    return self->arrived != self->received;
}

static bool is_flushed(const struct rdma_lane *self)
{
    return self->completed == self->sent;
}

static int rdma_send(struct lane *lane, const struct iovec *parts, int count)
{
    struct rdma_lane *self = (struct rdma_lane *)lane;
    if (self->error)
        return self->error;
    size_t left = 0, done = 0; /* the bytes left in all the parts, and those done of parts[0] */
    for (int i = 0; i < count; i++)
        left += parts[i].iov_len;
    pthread_mutex_lock(&self->lock);
    while (left > 0) {
        self->room_seekers++;
        await_locked(self, can_write, -1);
        self->room_seekers--;
        if (self->error || self->peer_gone)
            break;
        unsigned offset = self->sent % RDMA_RING_SIZE;
        unsigned size = smaller(left, smaller(room(self), STEP_SIZE - offset % STEP_SIZE));
        pthread_mutex_unlock(&self->lock);
        for (unsigned filled = 0, piece; filled < size; filled += piece, done += piece) {
            for (; done == parts->iov_len; parts++)
                done = 0;
            piece = smaller(parts->iov_len - done, size - filled);
            memcpy(self->queue.out + offset + filled, (const char *)parts->iov_base + done, piece);
        }
        pthread_mutex_lock(&self->lock);
        self->sent += size;
        self->writes_uncredited++;
        write_locked(self, offset, size, size);
        left -= size;
    }
    int status = self->error ? self->error : self->peer_gone ? -EPIPE : 0;
    pthread_mutex_unlock(&self->lock);
    return status;
}

static ssize_t rdma_receive(struct lane *lane, void *buffer, size_t least, size_t capacity)
{
    struct rdma_lane *self = (struct rdma_lane *)lane;
    if (self->error)
        return self->error;
    size_t done = 0;
    pthread_mutex_lock(&self->lock);
    while (done < capacity) {
        if (done < least)
            await_locked(self, has_bytes, -1);
        else if (done == 0 && !is_settled_locked(self, has_bytes) && ++self->idle_polls % POLLS_PER_CHECK == 0 &&
                 !self->watched)
            watch_locked(self, 0);
        if (self->error || !has_bytes(self))
            break;
        unsigned offset = self->received % RDMA_RING_SIZE;
        unsigned size =
            smaller(capacity - done, smaller(self->arrived - self->received, STEP_SIZE - offset % STEP_SIZE));
        pthread_mutex_unlock(&self->lock);
        memcpy((char *)buffer + done, self->queue.in + offset, size);
        pthread_mutex_lock(&self->lock);
        done += size;
        self->received += size;
        self->bytes_owed += size;
        pay_locked(self);
    }
    bool lost = self->error || (self->peer_gone && (done == 0 || done < least));
    pthread_mutex_unlock(&self->lock);
    return lost ? fail(self, -ECONNRESET) : (ssize_t)done;
}

static bool rdma_wait(struct lane *lane, int64_t timeout_us)
{
    struct rdma_lane *self = (struct rdma_lane *)lane;
    if (self->error)
        return true;
    pthread_mutex_lock(&self->lock);
    bool woken = await_locked(self, has_bytes, timeout_us < 0 ? -1 : deadline_in(timeout_us));
    pthread_mutex_unlock(&self->lock);
    return woken;
}

static void rdma_shutdown(struct lane *lane)
{
    fail((struct rdma_lane *)lane, -ESHUTDOWN);
}

static void rdma_abandon(struct lane *lane)
{
    struct rdma_lane *self = (struct rdma_lane *)lane;
    self->error = -ESHUTDOWN;
    if (!self->abandoned)
        rdma_queue_abandon(&self->queue);
    self->abandoned = true;
    lane_abandon(self->socket);
}

/* Frees the lane, but not its socket. */
static void discard(struct rdma_lane *self)
{
    /* In the child of a fork, the queues are the parent's and their memory is not even mapped. */
    if (!self->abandoned)
        rdma_queue_fini(&self->queue);
    free(self);
}

static void rdma_destroy(struct lane *lane)
{
    struct rdma_lane *self = (struct rdma_lane *)lane;
    if (!self->error) {
        pthread_mutex_lock(&self->lock);
        self->room_seekers++;
        await_locked(self, is_flushed, deadline_in(LINGER_US));
        pthread_mutex_unlock(&self->lock);
    }
    lane_destroy(self->socket);
    discard(self);
}

static int trade(struct lane *lane, const void *ours, void *theirs, size_t size, int64_t deadline)
{
    int status = lane_send_bytes(lane, ours, size);
    return status < 0 ? status : lane_receive_by(lane, theirs, size, deadline);
}

static int negotiate(struct rdma_lane *self, struct lane *tls_lane, int64_t deadline)
{
    struct rdma_queue *queue = &self->queue;
    char byte;
    int status = rdma_queue_init(queue, socket_lane_fd(self->socket));
    if (status == 0)
        status = trade(tls_lane, &queue->own, &queue->peer, sizeof queue->own, deadline);
    if (status == 0)
        status = rdma_queue_connect(queue);
    if (status == 0)
        status = trade(tls_lane, "", &byte, 1, deadline); /* both can receive */
    if (status == 0)
        status = trade(&self->lane, "", &byte, 1, deadline_in(PROBE_US));
    if (status == 0)
        status = trade(tls_lane, "", &byte, 1, deadline); /* both have received */
    return status;
}

int rdma_lane_upgrade(struct lane *tls_lane, int64_t deadline)
{
    static const struct lane_methods methods = {rdma_send,     rdma_receive, rdma_wait,
                                                rdma_shutdown, rdma_abandon, rdma_destroy};
    struct rdma_lane *self = malloc(sizeof *self);
    if (!self)
        return -ENOMEM;
    struct lane **carrier = tls_lane_carrier(tls_lane);
    *self = (struct rdma_lane){
        .lane.methods = &methods,
        .socket = *carrier,
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    int status = negotiate(self, tls_lane, deadline);
    if (status < 0)
        discard(self);
    else
        *carrier = &self->lane;
    return status;
}

bool rdma_is_available(int fd)
{
    struct rdma_port port;
    if (rdma_port_open(fd, &port) < 0)
        return false;
    verbs.close_device(port.context);
    return true;
}

const char *rdma_advice(int error)
{
    switch (error) {
    case -ENODEV:
        return "Check that ibv_devinfo shows an active port, and name its device with --rdma-device";
    case -ENOMEM:
    case -EPERM:
        return "Raise the limit on locked memory (ulimit -l) to 8 MiB for each process";
    default:
        return "See the other end's log, and check that both ends' --rdma-device are on one fabric";
    }
}
