/* The socket carries the memory's descriptor and then only tells whether the peer lives. The peer can write all of the
 * memory, so each end keeps its own position privately and checks the other's before use. */
#include "link/shm/lane.h"

#include "link/core/lane.h"
#include "link/core/net.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    RING_SIZE = 1 << 20,
    STEP_SIZE = 64 << 10,      /* published at a time, so that both ends copy at once */
    NAP_US = 200000,           /* a peer that is killed wakes nobody, so a sleeper checks the socket this often */
    POLLS_PER_CHECK = 1 << 14, /* a thread that polls checks the socket once in this many empty polls */
    SPINS_BEFORE_SLEEP = 256,  /* about as long as the peer takes to copy one step */
};

/* How many bytes one end has written or read, modulo 2^32. Alone in its cache lines. */
struct cursor {
    _Alignas(128) atomic_uint position;
    _Alignas(128) atomic_uint has_sleeper; /* a futex: 1 while somebody may be asleep until `position` moves */
};

struct ring {
    struct cursor written, read;
    char bytes[RING_SIZE];
};

struct shared {
    atomic_uint closed;
    struct ring to_worker, to_client;
};

_Static_assert(sizeof(struct shared) <= SHM_PINNED_OFFSET, "the rings come before the shared pinned memory");
#define FILE_SIZE (SHM_PINNED_OFFSET + SHM_PINNED_SIZE)

struct shm_lane {
    struct lane lane;
    struct lane *socket;
    int memory;
    struct shared *shared;
    struct ring *out, *in;
    atomic_int error;
    atomic_bool peer_gone;
    _Alignas(64) unsigned sent;
    unsigned taken; /* how much of `sent` the peer was last seen to have read */
    _Alignas(64) atomic_uint received;
    unsigned idle_polls;
};

static void wake(struct cursor *cursor)
{
    if (cursor->has_sleeper && atomic_exchange(&cursor->has_sleeper, 0))
        syscall(SYS_futex, &cursor->has_sleeper, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* This stores the position and then loads `has_sleeper`; nap does the opposite. Both are sequentially consistent, so
 * either this sees the sleeper and wakes it, or the sleeper sees the new position. */
static void advance(struct cursor *cursor, unsigned position)
{
    cursor->position = position;
    wake(cursor);
}

static bool is_over(const struct shm_lane *self)
{
    return self->error || self->peer_gone || self->shared->closed;
}

static void check_peer(struct shm_lane *self)
{
    if (poll(&(struct pollfd){.fd = socket_lane_fd(self->socket), .events = POLLRDHUP}, 1, 0) > 0)
        self->peer_gone = true;
}

static void nap(struct shm_lane *self, struct cursor *cursor, unsigned position, int64_t microseconds)
{
    cursor->has_sleeper = 1;
    if (cursor->position != position || is_over(self))
        return;
    const struct timespec limit = {.tv_nsec = (microseconds < NAP_US ? microseconds : NAP_US) * 1000};
    if (syscall(SYS_futex, &cursor->has_sleeper, FUTEX_WAIT, 1, &limit, NULL, 0) < 0 && errno != EAGAIN)
        check_peer(self);
}

/* Returns when the cursor may have left `position`. */
static void await(struct shm_lane *self, struct cursor *cursor, unsigned position)
{
    for (int spin = 0; spin < SPINS_BEFORE_SLEEP; spin++) {
        if (cursor->position != position)
            return;
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    nap(self, cursor, position, NAP_US);
}

static int fail(struct shm_lane *self, int error)
{
    if (atomic_compare_exchange_strong(&self->error, &(int){0}, error)) {
        self->shared->closed = 1;
        wake(&self->in->written);
        wake(&self->in->read);
        wake(&self->out->written);
        wake(&self->out->read);
    }
    return self->error;
}

/* How much to copy next at `position`, out of `wanted` and `available`. */
static unsigned step_size(unsigned position, size_t wanted, unsigned available)
{
    unsigned size = STEP_SIZE - position % STEP_SIZE;
    size = available < size ? available : size;
    return wanted < size ? (unsigned)wanted : size;
}

static int make_room(struct shm_lane *self)
{
    advance(&self->out->written, self->sent);
    while (!is_over(self)) {
        unsigned taken = self->out->read.position;
        if (self->sent - taken > RING_SIZE)
            return fail(self, -EBADMSG);
        self->taken = taken;
        if (self->sent - taken < RING_SIZE)
            return 0;
        await(self, &self->out->read, taken);
    }
    return -EPIPE;
}

static int shm_send(struct lane *lane, const struct iovec *parts, int count)
{
    struct shm_lane *self = (struct shm_lane *)lane;
    if (is_over(self))
        return -EPIPE;
    for (int i = 0; i < count; i++) {
        for (size_t done = 0; done < parts[i].iov_len;) {
            int status = self->sent - self->taken == RING_SIZE ? make_room(self) : 0;
            if (status < 0)
                return status;
            unsigned size = step_size(self->sent, parts[i].iov_len - done, RING_SIZE - (self->sent - self->taken));
            memcpy(self->out->bytes + self->sent % RING_SIZE, (const char *)parts[i].iov_base + done, size);
            done += size;
            self->sent += size;
            if (self->sent % STEP_SIZE == 0)
                advance(&self->out->written, self->sent);
        }
    }
    advance(&self->out->written, self->sent);
    return 0;
}

static ssize_t shm_receive(struct lane *lane, void *buffer, size_t least, size_t capacity)
{
    struct shm_lane *self = (struct shm_lane *)lane;
    unsigned received = self->received;
    size_t done = 0;
    while (!self->error) {
        bool over =
            is_over(self); /* read before the position, so that no bytes that the peer sent before it left are missed */
        unsigned available = self->in->written.position - received;
        if (available > RING_SIZE)
            return fail(self, -EBADMSG);
        unsigned size = step_size(received, capacity - done, available);
        if (size > 0) {
            memcpy((char *)buffer + done, self->in->bytes + received % RING_SIZE, size);
            done += size;
            received += size;
            atomic_store_explicit(&self->received, received, memory_order_relaxed);
            /* The read position is published only at whole steps. That is enough, since a sender waits only for a full
             * ring, which holds many steps. */
            if (received % STEP_SIZE == 0)
                advance(&self->in->read, received);
        } else if (done > 0 && done >= least) {
            return (ssize_t)done;
        } else if (over) {
            return fail(self, -ECONNRESET);
        } else if (least > 0) {
            await(self, &self->in->written, received);
        } else {
            if (++self->idle_polls % POLLS_PER_CHECK == 0)
                check_peer(self);
            return 0;
        }
    }
    return self->error;
}

static bool shm_wait(struct lane *lane, int64_t timeout_us)
{
    struct shm_lane *self = (struct shm_lane *)lane;
    int64_t deadline = timeout_us > 0 ? deadline_in(timeout_us) : 0;
    unsigned received = self->received;
    while (!is_over(self) && self->in->written.position == received) {
        int64_t left = timeout_us < 0 ? NAP_US : deadline_left(deadline);
        if (left == 0)
            return false;
        nap(self, &self->in->written, received, left);
    }
    return true;
}

static void shm_shutdown(struct lane *lane)
{
    fail((struct shm_lane *)lane, -ESHUTDOWN);
}

static void shm_abandon(struct lane *lane)
{
    struct shm_lane *self = (struct shm_lane *)lane;
    self->error = -ESHUTDOWN;
    lane_abandon(self->socket);
    if (self->memory >= 0)
        close(self->memory);
    self->memory = -1;
}

static void shm_destroy(struct lane *lane)
{
    struct shm_lane *self = (struct shm_lane *)lane;
    shm_shutdown(lane);
    munmap(self->shared, sizeof *self->shared);
    close(self->memory);
    lane_destroy(self->socket);
    free(self);
}

/* `memory` is a descriptor, which this takes over, or the error met in getting one. */
static int create(struct lane *socket, int memory, bool for_worker, struct lane **out)
{
    static const struct lane_methods methods = {shm_send,     shm_receive, shm_wait,
                                                shm_shutdown, shm_abandon, shm_destroy};
    if (memory < 0) {
        lane_destroy(socket);
        return memory;
    }
    struct shm_lane *self = aligned_alloc(_Alignof(struct shm_lane), sizeof *self);
    struct shared *shared =
        self ? mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0) : MAP_FAILED;
    if (shared == MAP_FAILED) {
        close(memory);
        free(self);
        lane_destroy(socket);
        return -ENOMEM;
    }
    *self = (struct shm_lane){
        .lane.methods = &methods,
        .socket = socket,
        .memory = memory,
        .shared = shared,
        .out = for_worker ? &shared->to_client : &shared->to_worker,
        .in = for_worker ? &shared->to_worker : &shared->to_client,
    };
    *out = &self->lane;
    return 0;
}

static int send_memory(struct lane *socket)
{
    int memory = memfd_create("yonder-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0)
        return -errno;
    /* Sealed, or the peer could shrink it and kill this process with SIGBUS. */
    if (ftruncate(memory, FILE_SIZE) < 0 || fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
        net_send_descriptor(socket_lane_fd(socket), "", 1, memory) < 0) {
        int error = errno;
        close(memory);
        return -error;
    }
    return memory;
}

static int receive_memory(struct lane *socket, int64_t deadline)
{
    if (!lane_wait(socket, deadline_left(deadline)))
        return -ETIMEDOUT;
    int memory = net_receive_descriptor(socket_lane_fd(socket), &(char){0}, 1);
    if (memory < 0)
        return memory;
    int seals = fcntl(memory, F_GET_SEALS);
    struct stat about;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(memory, &about) < 0 || about.st_size != FILE_SIZE) {
        close(memory);
        return -EBADMSG;
    }
    return memory;
}

int shm_lane_offer(struct lane *socket, struct lane **out)
{
    return create(socket, send_memory(socket), true, out);
}

int shm_lane_join(struct lane *socket, int64_t deadline, struct lane **out)
{
    return create(socket, receive_memory(socket, deadline), false, out);
}

int shm_lane_file(const struct lane *lane)
{
    return lane->methods->send == shm_send ? ((const struct shm_lane *)lane)->memory : -1;
}
