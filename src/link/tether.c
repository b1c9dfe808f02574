#include "link/tether.h"

#include "link/net.h"
#include "link/tcp_lane.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

enum { CONNECTIONS = PROTOCOL_LIFELINE + 1, ROUND_MS = 1000, LATE_GOODBYE_MS = 100 };

static_assert(CONNECTIONS + 1 + TETHER_MOST_OTHERS <= NET_MOST_WATCHES, "one poll takes them all");

struct tether {
    _Atomic(struct tcp_lane *) lanes[PROTOCOL_MAX_LANES];
    atomic_int error;
    atomic_int wake_fd;

    pthread_mutex_t lock; /* for adding a lane, for ending, and for sending on the lifeline or changing it */
    atomic_int lifeline_fd;
    struct goodbye own_goodbye, peer_goodbye;
    bool said_goodbye;
    atomic_bool heard_goodbye;

    /* The keeper's. */
    struct acknowledgement heard[CONNECTIONS];
    size_t heard_size;
    int64_t next_round;
};

struct tether *tether_create(const uint8_t secret[PROTOCOL_SECRET_SIZE], enum link_end own_end)
{
    struct tether *tether = malloc(sizeof *tether);
    int wake_fd = tether ? net_keep_clear(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) : -1;
    if (wake_fd < 0) {
        free(tether);
        return NULL;
    }
    *tether = (struct tether){.wake_fd = wake_fd, .lock = PTHREAD_MUTEX_INITIALIZER, .lifeline_fd = -1};
    enum link_end peer_end = own_end == LINK_END_CLIENT ? LINK_END_WORKER : LINK_END_CLIENT;
    if (goodbye_make(secret, own_end, &tether->own_goodbye) && goodbye_make(secret, peer_end, &tether->peer_goodbye))
        return tether;
    tether_destroy(tether);
    errno = ENOMEM;
    return NULL;
}

static void close_once(atomic_int *place)
{
    int fd = atomic_exchange(place, -1);
    if (fd >= 0)
        close(fd);
}

void tether_abandon(struct tether *tether)
{
    if (!tether)
        return;
    tether->error = -ESHUTDOWN;
    close_once(&tether->lifeline_fd);
    close_once(&tether->wake_fd);
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        if (tether->lanes[index])
            tcp_lane_abandon(tether->lanes[index]);
}

void tether_destroy(struct tether *tether)
{
    tether_abandon(tether);
    for (unsigned index = 0; tether && index < PROTOCOL_MAX_LANES; index++)
        if (tether->lanes[index])
            tcp_lane_free(tether->lanes[index]);
    free(tether);
}

void tether_wake(struct tether *tether)
{
    eventfd_write(tether->wake_fd, 1);
}

int tether_error(const struct tether *tether)
{
    return tether->error;
}

/* The window bounds how many messages are under way, so they fit in the socket's buffer. If one is not taken whole the
 * stream is out of step, and the lifeline is reset; the next one starts with all the counts again. */
static bool send_locked(struct tether *tether, const void *message, size_t size)
{
    if (tether->lifeline_fd < 0)
        return false;
    ssize_t sent = send(tether->lifeline_fd, message, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    /* A connection that has ended is left to the keeper, since a reset would drop a goodbye that it has yet to read. */
    if (sent >= 0 ? (size_t)sent != size : errno != EPIPE && errno != ECONNRESET)
        net_reset(tether->lifeline_fd);
    return sent == (ssize_t)size;
}

bool tether_say_goodbye(struct tether *tether)
{
    if (tether->wake_fd < 0)
        return true; /* in the child of a fork, where the lock may be held for ever */
    pthread_mutex_lock(&tether->lock);
    if (!tether->said_goodbye)
        tether->said_goodbye = send_locked(tether, &tether->own_goodbye, sizeof tether->own_goodbye);
    bool known = tether->said_goodbye || tether->heard_goodbye;
    pthread_mutex_unlock(&tether->lock);
    return known;
}

void tether_end(struct tether *tether, int error)
{
    if (tether->wake_fd < 0)
        return; /* in the child of a fork, where the lock may be held for ever */
    tether_say_goodbye(tether);
    pthread_mutex_lock(&tether->lock);
    atomic_compare_exchange_strong(&tether->error, &(int){0}, error);
    if (tether->lifeline_fd >= 0)
        shutdown(tether->lifeline_fd, SHUT_RDWR);
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        if (tether->lanes[index])
            tcp_lane_fail(tether->lanes[index], tether->error);
    pthread_mutex_unlock(&tether->lock);
    tether_wake(tether);
}

static void end(void *tether, int error)
{
    tether_end(tether, error);
}

static void finish(struct tether *tether)
{
    pthread_mutex_lock(&tether->lock);
    atomic_compare_exchange_strong(&tether->error, &(int){0}, -ECONNRESET);
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        if (tether->lanes[index])
            tcp_lane_finish(tether->lanes[index]);
    pthread_mutex_unlock(&tether->lock);
}

static void acknowledge_locked(struct tether *tether, unsigned index, uint64_t received)
{
    send_locked(tether, &(struct acknowledgement){index, received}, sizeof(struct acknowledgement));
}

static void acknowledge(void *context, unsigned index, uint64_t received)
{
    struct tether *tether = context;
    pthread_mutex_lock(&tether->lock);
    acknowledge_locked(tether, index, received);
    pthread_mutex_unlock(&tether->lock);
}

int tether_add(struct tether *tether, unsigned index, int fd, struct lane **out)
{
    struct tcp_lane *lane = tcp_lane_create((struct tcp_lane_owner){acknowledge, end, tether}, index);
    if (!lane) {
        close(fd);
        return -ENOMEM;
    }
    net_watch_closely(fd);
    tcp_lane_join(lane, fd, 0);
    pthread_mutex_lock(&tether->lock);
    int status = tether->lanes[index] ? -EINVAL : tether->error;
    if (status == 0)
        tether->lanes[index] = lane;
    pthread_mutex_unlock(&tether->lock);
    if (status < 0) {
        tcp_lane_free(lane);
        return status;
    }
    tether_wake(tether);
    *out = tcp_lane_base(lane);
    return 0;
}

bool tether_has(const struct tether *tether, unsigned index)
{
    return index == PROTOCOL_LIFELINE || tether->lanes[index];
}

/* Negative if there is none. */
static int connection_of(const struct tether *tether, unsigned index)
{
    if (index == PROTOCOL_LIFELINE)
        return tether->lifeline_fd;
    return tether->lanes[index] ? tcp_lane_fd(tether->lanes[index]) : -1;
}

uint64_t tether_cut(struct tether *tether, unsigned index)
{
    if (index != PROTOCOL_LIFELINE) {
        tcp_lane_cut(tether->lanes[index]);
        return tcp_lane_received(tether->lanes[index]);
    }
    pthread_mutex_lock(&tether->lock);
    if (tether->lifeline_fd >= 0)
        net_reset(tether->lifeline_fd);
    close_once(&tether->lifeline_fd);
    pthread_mutex_unlock(&tether->lock);
    return 0;
}

int tether_join(struct tether *tether, unsigned index, int fd, uint64_t delivered)
{
    net_watch_closely(fd);
    if (index != PROTOCOL_LIFELINE)
        return tcp_lane_join(tether->lanes[index], fd, delivered);
    pthread_mutex_lock(&tether->lock);
    tether->lifeline_fd = fd;
    tether->heard_size = 0;
    for (unsigned lane = 0; lane < PROTOCOL_MAX_LANES; lane++)
        if (tether->lanes[lane] && tcp_lane_received(tether->lanes[lane]) >= PROTOCOL_ACKNOWLEDGE_EVERY)
            acknowledge_locked(tether, lane, tcp_lane_received(tether->lanes[lane]));
    pthread_mutex_unlock(&tether->lock);
    return tether->error;
}

int tether_find_loose(const struct tether *tether)
{
    for (int index = PROTOCOL_LIFELINE; index >= 0; index--)
        if (tether_has(tether, (unsigned)index) && connection_of(tether, (unsigned)index) < 0)
            return index;
    return -1;
}

bool tether_is_adrift(const struct tether *tether)
{
    for (unsigned index = 0; index < CONNECTIONS; index++)
        if (connection_of(tether, index) >= 0)
            return false;
    return true;
}

/* Returns whether it has read anything. */
static bool hear(struct tether *tether)
{
    char *bytes = (char *)tether->heard;
    ssize_t got =
        recv(tether->lifeline_fd, bytes + tether->heard_size, sizeof tether->heard - tether->heard_size, MSG_DONTWAIT);
    size_t size = tether->heard_size + (size_t)MAX(got, 0), count = size / sizeof *tether->heard;
    for (const struct acknowledgement *message = tether->heard; message < tether->heard + count; message++)
        if (CRYPTO_memcmp(message, &tether->peer_goodbye, sizeof *message) == 0)
            tether->heard_goodbye = true;
        else if (message->index < PROTOCOL_MAX_LANES && tether->lanes[message->index])
            tcp_lane_note_delivered(tether->lanes[message->index], message->received);
    tether->heard_size = size % sizeof *tether->heard;
    memmove(bytes, tether->heard + count, tether->heard_size);
    return got > 0;
}

static bool has_ended(const struct pollfd *watch)
{
    return watch->revents & ~(POLLIN | POLLOUT);
}

/* A peer says goodbye before it closes its lanes, but on another connection, so the close may arrive first. Cutting
 * the lane then would drop the last bytes that the peer sent, and nobody is left to send them again. */
static void await_late_goodbye(struct tether *tether, const struct pollfd *lane)
{
    if (lane->revents & (POLLERR | POLLHUP) || tether->lifeline_fd < 0 || !net_has_unread(lane->fd))
        return;
    struct pollfd lifeline = {.fd = tether->lifeline_fd, .events = POLLIN};
    int64_t deadline = deadline_in(LATE_GOODBYE_MS * 1000L);
    while (!tether->heard_goodbye && poll(&lifeline, 1, (int)(deadline_left(deadline) / 1000)) > 0 && hear(tether))
        continue;
}

/* The end of a connection ends the link only after the peer's goodbye. A tunnel that restarts closes connections just
 * as a process that exits does. */
static bool is_over(struct tether *tether, const struct pollfd *watches)
{
    for (const struct pollfd *watch = watches; watch < watches + CONNECTIONS; watch++)
        if (watch->revents & POLLNVAL)
            tether_end(tether, -EBADF);
    for (unsigned index = 0; index < CONNECTIONS && !tether->error; index++) {
        if (!has_ended(&watches[index]))
            continue;
        while (tether->lifeline_fd >= 0 && hear(tether))
            continue;
        if (index != PROTOCOL_LIFELINE)
            await_late_goodbye(tether, &watches[index]);
        if (tether->heard_goodbye)
            finish(tether);
    }
    return tether->error != 0;
}

static void tend(struct tether *tether, const struct pollfd *watches)
{
    bool inspecting = deadline_left(tether->next_round) == 0, all = false;
    if (inspecting)
        tether->next_round = deadline_in(ROUND_MS * 1000L);
    for (int index = PROTOCOL_LIFELINE; index >= 0; index--) {
        const struct pollfd *watch = &watches[index];
        if (watch->fd < 0)
            continue;
        if (all || has_ended(watch) || (inspecting && net_is_stalled(watch->fd))) {
            tether_cut(tether, (unsigned)index);
            /* After an outage the others would stand, but their retransmissions might be minutes apart by then. */
            all = all || index == PROTOCOL_LIFELINE;
        } else if (watch->revents & POLLIN) {
            hear(tether);
        } else if (watch->revents & POLLOUT) {
            tcp_lane_catch_up(tether->lanes[index]);
        }
    }
}

int tether_watch(struct tether *tether, struct pollfd *others, size_t other_count, int timeout_ms)
{
    struct pollfd watches[CONNECTIONS + 1 + TETHER_MOST_OTHERS], *wake = &watches[CONNECTIONS];
    for (unsigned index = 0; index < CONNECTIONS; index++) {
        int fd = connection_of(tether, index);
        /* Bytes that arrive on a lane do not wake this thread. */
        int more = index == PROTOCOL_LIFELINE                            ? POLLIN
                   : fd >= 0 && tcp_lane_is_behind(tether->lanes[index]) ? POLLOUT
                                                                         : 0;
        watches[index] = (struct pollfd){.fd = fd, .events = (short)(POLLRDHUP | more)};
    }
    *wake = (struct pollfd){.fd = tether->wake_fd, .events = POLLIN};
    for (size_t i = 0; i < other_count; i++)
        wake[1 + i] = (struct pollfd){.fd = others[i].fd, .events = others[i].events};
    timeout_ms = timeout_ms < 0 ? ROUND_MS : MIN(timeout_ms, ROUND_MS);
    int status = tether->error ? 0 : net_poll(watches, CONNECTIONS + 1 + other_count, timeout_ms);
    if (status < 0)
        tether_end(tether, status);
    for (size_t i = 0; i < other_count; i++)
        others[i].revents = wake[1 + i].revents;
    if (wake->revents && eventfd_read(wake->fd, &(eventfd_t){0}) < 0 && errno != EAGAIN)
        tether_end(tether, -EBADF);
    if (!is_over(tether, watches))
        tend(tether, watches);
    return tether->error;
}
