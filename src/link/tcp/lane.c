#include "link/tcp/lane.h"

#include "base/pace.h"
#include "link/core/net.h"
#include "link/core/protocol.h"

#include <emmintrin.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    SEND_STEP =
        272 << 10, /* holds a TLS lane's whole buffer, and is still in the core's own cache when the kernel reads it */
    LARGE_SEND = 32 << 10,
    RECEIVE_STEP = 1 << 20,
    LEAVING_NAP_US = 50,
    STALL_US = 2000, /* longer than a reader nearby takes to earn an acknowledgement */
};

static_assert(PROTOCOL_ACKNOWLEDGE_EVERY + RECEIVE_STEP + SEND_STEP < PROTOCOL_WINDOW,
              "a reader must never wait for bytes that wait for its acknowledgement");

struct tcp_lane {
    struct lane lane;
    struct tcp_lane_owner owner;
    unsigned index;
    char *ring;    /* holds the stream from `delivered` to `written` */
    size_t window; /* the part of the ring that is in use; the sender changes it, under `pushing` */

    /* These change under `lock`, but that `connected` is cleared and `error` set before it is taken. `fd` changes only
     * while no thread sends or reads. `generation` counts the connections. `pushing` is taken before `lock`. */
    atomic_int fd, error;
    atomic_bool connected, finished;
    atomic_uint generation;
    pthread_mutex_t lock;
    pthread_cond_t changed;

    _Alignas(64) pthread_mutex_t pushing;
    uint64_t pushed; /* how much of the stream the present connection has been given; guarded by `pushing` */
    _Atomic uint64_t written, delivered;
    atomic_bool behind;

    _Alignas(64) atomic_int readers; /* threads that are using `fd` in recv or ppoll */
    _Atomic uint64_t received;
    uint64_t acknowledged;
};

static int end_status(const struct tcp_lane *self)
{
    return self->error ? self->error : self->finished ? -ECONNRESET : 0;
}

/* Waits for a later connection than that of `generation`, until `deadline` unless that is negative. Returns an error
 * only if the lane has ended. */
static int await_connection(struct tcp_lane *self, unsigned generation, int64_t deadline)
{
    pthread_mutex_lock(&self->lock);
    while (!end_status(self) && self->generation == generation && (deadline < 0 || deadline_left(deadline) > 0)) {
        if (deadline < 0)
            pthread_cond_wait(&self->changed, &self->lock);
        else
            pace_wait(&self->changed, &self->lock, deadline_left(deadline));
    }
    pthread_mutex_unlock(&self->lock);
    return self->generation == generation ? end_status(self) : 0;
}

/* After a call has failed with errno: returns 0 if the connection has ended, which the monitor will see and repair. Any
 * other failure, such as a bad buffer or descriptor, would only recur, and is returned. */
static int local_error(const struct tcp_lane *self)
{
    int error = errno;
    struct pollfd watch = {.fd = self->fd, .events = POLLRDHUP};
    while (poll(&watch, 1, 0) < 0 && errno == EINTR)
        continue;
    return !self->connected || (watch.revents && watch.revents != POLLNVAL) ? 0 : -error;
}

static int end(struct tcp_lane *self, int error)
{
    self->owner.end(self->owner.context, error);
    return self->error;
}

/* ---- Sending */

/* Returns 1 once the connection has taken all that is written, and 0 if it has broken or would block. */
static int push_locked(struct tcp_lane *self, int flags)
{
    while (self->connected && !self->error) {
        size_t size = self->written - self->pushed, start = self->pushed % self->window;
        if (size == 0) {
            atomic_store_explicit(&self->behind, false, memory_order_relaxed);
            return 1;
        }
        size_t first = MIN(size, self->window - start);
        struct msghdr wrapped = {.msg_iov = (struct iovec[]){{self->ring + start, first}, {self->ring, size - first}},
                                 .msg_iovlen = 2};
        ssize_t sent = first == size ? send(self->fd, self->ring + start, size, flags | MSG_NOSIGNAL)
                                     : sendmsg(self->fd, &wrapped, flags | MSG_NOSIGNAL);
        if (sent > 0)
            self->pushed += (size_t)sent;
        else if (errno != EAGAIN && errno != EINTR)
            return local_error(self);
        else if (flags & MSG_DONTWAIT)
            break;
    }
    return 0;
}

/* Copies with stores that bypass the cache: the ring is larger than a core's cache, and these bytes are read again only
 * after an outage. */
static void *copy_past_cache(void *to, const void *from, size_t size)
{
    size_t at = MIN(size, -(uintptr_t)to % sizeof(__m128i));
    memcpy(to, from, at);
    for (; size - at >= sizeof(__m128i); at += sizeof(__m128i))
        _mm_stream_si128((void *)((char *)to + at), _mm_loadu_si128((const void *)((const char *)from + at)));
    _mm_sfence();
    return memcpy((char *)to + at, (const char *)from + at, size - at);
}

/* Puts bytes in the ring, for that position of the stream. */
static void copy_to_ring(struct tcp_lane *self, uint64_t position, const char *bytes, size_t size)
{
    void *(*copy)(void *, const void *, size_t) = size >= LARGE_SEND ? copy_past_cache : memcpy;
    size_t start = position % self->window, first = MIN(size, self->window - start);
    copy(self->ring + start, bytes, first);
    if (first < size)
        copy(self->ring, bytes + first, size - first);
}

/* Sends `size` more bytes, waiting through any outage. They lie at the ring's head, or else at `original`. Those are
 * sent from there and copied afterwards, which the peer need not wait for: only a holder of `pushing` reads the ring.
 */
static int commit(struct tcp_lane *self, size_t size, const char *original)
{
    pthread_mutex_lock(&self->pushing);
    uint64_t head = self->written;
    bool direct = original && self->connected && self->pushed == head;
    atomic_store_explicit(&self->written, head + size, memory_order_release);
    ssize_t sent = direct ? send(self->fd, original, size, MSG_NOSIGNAL) : 0;
    self->pushed += sent > 0 ? (size_t)sent : 0;
    if (original)
        copy_to_ring(self, head, original, size);
    for (;; pthread_mutex_lock(&self->pushing)) {
        unsigned generation = self->generation;
        int status = push_locked(self, 0);
        pthread_mutex_unlock(&self->pushing);
        if (status != 0)
            return status < 0 ? end(self, status) : 0;
        if ((status = await_connection(self, generation, -1)) < 0)
            return status;
    }
}

static size_t room(const struct tcp_lane *self)
{
    return self->window - (self->written - self->delivered);
}

/* With the ring's bytes in both halves, each position of the stream finds its own in the doubled ring. */
static void double_window(struct tcp_lane *self)
{
    memcpy(self->ring + self->window, self->ring, self->window);
    pthread_mutex_lock(&self->pushing);
    self->window *= 2;
    pthread_mutex_unlock(&self->pushing);
}

/* A sender stalls for the part of a round trip that its window does not cover. So the window grows until it is about
 * the link's rate times its delay. */
static int await_room(struct tcp_lane *self, size_t size)
{
    if (room(self) >= size)
        return self->error;
    int64_t since = pace_now_us();
    pthread_mutex_lock(&self->lock);
    while (room(self) < size && !end_status(self))
        pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
    if (pace_now_us() - since > STALL_US && self->window < PROTOCOL_LARGEST_WINDOW && !end_status(self))
        double_window(self);
    return end_status(self);
}

/* Every part is copied to the ring. Small parts are then sent together from there, and large ones from where they are.
 */
static int tcp_send(struct lane *lane, const struct iovec *parts, int count)
{
    struct tcp_lane *self = (struct tcp_lane *)lane;
    size_t gathered = 0;
    int status = self->error;
    for (const struct iovec *part = parts; part < parts + count; part++) {
        for (size_t done = 0, size; status == 0 && done < part->iov_len; done += size) {
            const char *bytes = (const char *)part->iov_base + done;
            size = MIN(part->iov_len - done, SEND_STEP);
            if (gathered && gathered + size >= LARGE_SEND) {
                status = commit(self, gathered, NULL);
                gathered = 0;
            }
            if (status < 0 || (status = await_room(self, gathered + size)) < 0)
                return status;
            if (size >= LARGE_SEND) {
                status = commit(self, size, bytes);
            } else {
                copy_to_ring(self, self->written + gathered, bytes, size);
                gathered += size;
            }
        }
    }
    return status == 0 && gathered ? commit(self, gathered, NULL) : status;
}

/* ---- Receiving */

/* Counts this thread as a reader of `fd`, unless there is no connection. tcp_lane_disconnect clears `connected` and
 * then waits for `readers` to be 0. Both are sequentially consistent, so either it sees this reader or this reader sees
 * that there is no connection. */
static bool enter(struct tcp_lane *self, unsigned *generation)
{
    self->readers++;
    *generation = self->generation;
    if (self->connected)
        return true;
    self->readers--;
    return false;
}

static ssize_t tcp_receive(struct lane *lane, void *buffer, size_t least, size_t capacity)
{
    struct tcp_lane *self = (struct tcp_lane *)lane;
    int flags = least == 0 ? MSG_DONTWAIT : least == capacity ? MSG_WAITALL : 0;
    size_t done = 0;
    while (!self->error) {
        unsigned generation;
        bool broken = true;
        int status = 0;
        if (enter(self, &generation)) {
            ssize_t got = recv(self->fd, (char *)buffer + done, MIN(capacity - done, RECEIVE_STEP), flags);
            broken = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
            if (got > 0) {
                done += (size_t)got;
                atomic_store_explicit(&self->received, self->received + (size_t)got, memory_order_relaxed);
            } else if (got < 0 && broken) {
                status = local_error(self);
            }
            self->readers--;
        }
        if (status < 0)
            return end(self, status);
        if (self->received - self->acknowledged >= PROTOCOL_ACKNOWLEDGE_EVERY)
            self->owner.acknowledge(self->owner.context, self->index, self->acknowledged = self->received);
        if (broken && (status = await_connection(self, generation, least ? -1 : 0)) < 0)
            return status;
        if (done >= least)
            return (ssize_t)done;
    }
    return self->error;
}

static bool tcp_wait(struct lane *lane, int64_t timeout_us)
{
    struct tcp_lane *self = (struct tcp_lane *)lane;
    int64_t deadline = timeout_us > 0 ? deadline_in(timeout_us) : timeout_us;
    while (!self->error) {
        unsigned generation;
        if (enter(self, &generation)) {
            struct timespec limit = {timeout_us / 1000000, timeout_us % 1000000 * 1000};
            int ready =
                ppoll(&(struct pollfd){.fd = self->fd, .events = POLLIN}, 1, timeout_us < 0 ? NULL : &limit, NULL);
            self->readers--;
            if (ready >= 0 || errno != EINTR)
                return ready != 0;
        } else if (await_connection(self, generation, deadline) < 0) {
            break;
        } else if (self->generation == generation) {
            return false;
        }
        if (timeout_us > 0)
            timeout_us = deadline_left(deadline);
    }
    return true;
}

static void tcp_shutdown(struct lane *lane)
{
    end((struct tcp_lane *)lane, -ESHUTDOWN);
}

static void leave_to_owner(struct lane *lane)
{
    (void)lane;
}

/* ---- The owner's side */

struct tcp_lane *tcp_lane_create(struct tcp_lane_owner owner, unsigned index)
{
    static const struct lane_methods methods = {tcp_send,     tcp_receive,    tcp_wait,
                                                tcp_shutdown, leave_to_owner, leave_to_owner};
    struct tcp_lane *self = aligned_alloc(_Alignof(struct tcp_lane), sizeof *self);
    char *ring =
        self ? mmap(NULL, PROTOCOL_LARGEST_WINDOW, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
    if (!self || ring == MAP_FAILED) {
        free(self);
        return NULL;
    }
    /* Otherwise a fork would make the pages copy-on-write, and each would cost this process a fault. */
    madvise(ring, PROTOCOL_LARGEST_WINDOW, MADV_WIPEONFORK);
    *self = (struct tcp_lane){
        .lane.methods = &methods,
        .owner = owner,
        .index = index,
        .ring = ring,
        .window = PROTOCOL_WINDOW,
        .fd = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .pushing = PTHREAD_MUTEX_INITIALIZER,
    };
    return self;
}

void tcp_lane_abandon(struct tcp_lane *self)
{
    self->error = -ESHUTDOWN;
    int fd = atomic_exchange(&self->fd, -1);
    if (fd >= 0)
        close(fd);
}

void tcp_lane_free(struct tcp_lane *self)
{
    tcp_lane_abandon(self);
    munmap(self->ring, PROTOCOL_LARGEST_WINDOW);
    free(self);
}

struct lane *tcp_lane_base(struct tcp_lane *self)
{
    return &self->lane;
}

int tcp_lane_fd(const struct tcp_lane *self)
{
    return self->fd;
}

uint64_t tcp_lane_received(const struct tcp_lane *self)
{
    return self->received;
}

void tcp_lane_disconnect(struct tcp_lane *self)
{
    if (!atomic_exchange(&self->connected, false))
        return;
    net_reset(self->fd);
    while (self->readers)
        pace_sleep(LEAVING_NAP_US);
    pthread_mutex_lock(&self->pushing);
    pthread_mutex_lock(&self->lock);
    close(atomic_exchange(&self->fd, -1));
    pthread_mutex_unlock(&self->lock);
    pthread_mutex_unlock(&self->pushing);
}

int tcp_lane_connect(struct tcp_lane *self, int fd, uint64_t delivered)
{
    net_make_blocking(fd);
    pthread_mutex_lock(&self->pushing);
    pthread_mutex_lock(&self->lock);
    int status = delivered < self->delivered || delivered > self->written ? -EPROTO : self->error;
    if (status == 0) {
        self->delivered = self->pushed = delivered;
        self->behind = delivered < self->written;
        self->fd = fd;
        /* In this order: a thread that saw the new generation with `connected` still false would wait for the next
         * connection. */
        self->connected = true;
        self->generation++;
        pthread_cond_broadcast(&self->changed);
    } else {
        close(fd);
    }
    pthread_mutex_unlock(&self->lock);
    pthread_mutex_unlock(&self->pushing);
    return status;
}

void tcp_lane_note_delivered(struct tcp_lane *self, uint64_t delivered)
{
    pthread_mutex_lock(&self->lock);
    if (delivered > self->delivered && delivered <= self->written)
        self->delivered = delivered;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

bool tcp_lane_is_behind(const struct tcp_lane *self)
{
    return self->behind;
}

void tcp_lane_catch_up(struct tcp_lane *self)
{
    /* If a sender has the lock, it sends all that is outstanding, and not only its own bytes. The nap keeps the monitor
     * from spinning meanwhile. */
    if (pthread_mutex_trylock(&self->pushing) != 0) {
        pace_sleep(LEAVING_NAP_US);
        return;
    }
    int status = push_locked(self, MSG_DONTWAIT);
    pthread_mutex_unlock(&self->pushing);
    if (status < 0)
        end(self, status);
}

void tcp_lane_finish(struct tcp_lane *self)
{
    pthread_mutex_lock(&self->lock);
    self->finished = true;
    if (self->fd >= 0) {
        shutdown(self->fd, SHUT_WR);
        net_expect_reader(self->fd); /* the monitor has stopped, so the kernel must time out a blocked send */
    }
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void tcp_lane_fail(struct tcp_lane *self, int error)
{
    if (!atomic_compare_exchange_strong(&self->error, &(int){0}, error))
        return;
    pthread_mutex_lock(&self->lock);
    if (self->fd >= 0)
        shutdown(self->fd, SHUT_RDWR);
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}
