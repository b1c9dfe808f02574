#include "link/tcp/group.h"

#include "link/core/net.h"
#include "link/tcp/lane.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

enum { CONNECTIONS = PROTOCOL_ACK_CHANNEL + 1, ROUND_MS = 1000, LATE_GOODBYE_MS = 100 };

static_assert(CONNECTIONS + 1 + TCP_GROUP_MOST_OTHERS <= NET_MOST_WATCHES, "one poll takes them all");

struct tcp_group {
    _Atomic(struct tcp_lane *) lanes[PROTOCOL_MAX_LANES];
    atomic_int error;
    atomic_int wake_fd;

    pthread_mutex_t lock; /* Held to add a lane, to end the group, and to send on the acknowledgement channel or replace
                             it. It is taken before any lock of a lane. */
    atomic_int ack_fd;
    struct goodbye own_goodbye, peer_goodbye;
    bool said_goodbye;
    atomic_bool heard_goodbye;

    /* Only the monitor uses these. */
    struct acknowledgement input[CONNECTIONS];
    size_t input_size;
    int64_t next_round;
};

struct tcp_group *tcp_group_create(const uint8_t secret[PROTOCOL_SECRET_SIZE], enum link_end own_end)
{
    struct tcp_group *group = malloc(sizeof *group);
    int wake_fd = group ? net_keep_clear(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) : -1;
    if (wake_fd < 0) {
        free(group);
        return NULL;
    }
    *group = (struct tcp_group){.wake_fd = wake_fd, .lock = PTHREAD_MUTEX_INITIALIZER, .ack_fd = -1};
    enum link_end peer_end = own_end == LINK_END_CLIENT ? LINK_END_WORKER : LINK_END_CLIENT;
    if (goodbye_make(secret, own_end, &group->own_goodbye) && goodbye_make(secret, peer_end, &group->peer_goodbye))
        return group;
    tcp_group_destroy(group);
    errno = ENOMEM;
    return NULL;
}

static void close_once(atomic_int *descriptor)
{
    int fd = atomic_exchange(descriptor, -1);
    if (fd >= 0)
        close(fd);
}

void tcp_group_abandon(struct tcp_group *group)
{
    if (!group)
        return;
    group->error = -ESHUTDOWN;
    close_once(&group->ack_fd);
    close_once(&group->wake_fd);
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        if (group->lanes[index])
            tcp_lane_abandon(group->lanes[index]);
}

void tcp_group_destroy(struct tcp_group *group)
{
    tcp_group_abandon(group);
    for (unsigned index = 0; group && index < PROTOCOL_MAX_LANES; index++)
        if (group->lanes[index])
            tcp_lane_free(group->lanes[index]);
    free(group);
}

void tcp_group_wake(struct tcp_group *group)
{
    eventfd_write(group->wake_fd, 1);
}

int tcp_group_error(const struct tcp_group *group)
{
    return group->error;
}

/* The window bounds how many messages are under way, so they fit in the socket's buffer. If one is not taken whole the
 * stream is out of step, and the acknowledgement channel is reset; the next one starts with all the counts again. */
static bool send_locked(struct tcp_group *group, const void *message, size_t size)
{
    if (group->ack_fd < 0)
        return false;
    ssize_t sent = send(group->ack_fd, message, size, MSG_DONTWAIT | MSG_NOSIGNAL);
    /* A connection that has ended is left to the monitor, since a reset would drop a goodbye that it has yet to read.
     */
    if (sent >= 0 ? (size_t)sent != size : errno != EPIPE && errno != ECONNRESET)
        net_reset(group->ack_fd);
    return sent == (ssize_t)size;
}

bool tcp_group_say_goodbye(struct tcp_group *group)
{
    if (group->wake_fd < 0)
        return true; /* in the child of a fork, where the lock may be held for ever */
    pthread_mutex_lock(&group->lock);
    /* After an error the descriptor may not be ours any more: the program may have closed it. */
    if (!group->said_goodbye && !group->error)
        group->said_goodbye = send_locked(group, &group->own_goodbye, sizeof group->own_goodbye);
    bool known = group->said_goodbye || group->heard_goodbye;
    pthread_mutex_unlock(&group->lock);
    return known;
}

void tcp_group_end(struct tcp_group *group, int error)
{
    if (group->wake_fd < 0)
        return; /* in the child of a fork, where the lock may be held for ever */
    tcp_group_say_goodbye(group);
    pthread_mutex_lock(&group->lock);
    atomic_compare_exchange_strong(&group->error, &(int){0}, error);
    if (group->ack_fd >= 0)
        shutdown(group->ack_fd, SHUT_RDWR);
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        if (group->lanes[index])
            tcp_lane_fail(group->lanes[index], group->error);
    pthread_mutex_unlock(&group->lock);
    tcp_group_wake(group);
}

static void end(void *group, int error)
{
    tcp_group_end(group, error);
}

/* The peer has left: no connection will be replaced, but what has arrived can still be read. */
static void finish(struct tcp_group *group)
{
    pthread_mutex_lock(&group->lock);
    atomic_compare_exchange_strong(&group->error, &(int){0}, -ECONNRESET);
    for (unsigned index = 0; index < PROTOCOL_MAX_LANES; index++)
        if (group->lanes[index])
            tcp_lane_finish(group->lanes[index]);
    pthread_mutex_unlock(&group->lock);
}

static void acknowledge_locked(struct tcp_group *group, unsigned index, uint64_t received)
{
    send_locked(group, &(struct acknowledgement){index, received}, sizeof(struct acknowledgement));
}

static void acknowledge(void *context, unsigned index, uint64_t received)
{
    struct tcp_group *group = context;
    pthread_mutex_lock(&group->lock);
    acknowledge_locked(group, index, received);
    pthread_mutex_unlock(&group->lock);
}

int tcp_group_add(struct tcp_group *group, unsigned index, int fd, struct lane **out)
{
    struct tcp_lane *lane = tcp_lane_create((struct tcp_lane_owner){acknowledge, end, group}, index);
    if (!lane) {
        close(fd);
        return -ENOMEM;
    }
    net_watch_closely(fd);
    tcp_lane_connect(lane, fd, 0);
    pthread_mutex_lock(&group->lock);
    int status = group->lanes[index] ? -EINVAL : group->error;
    if (status == 0)
        group->lanes[index] = lane;
    pthread_mutex_unlock(&group->lock);
    if (status < 0) {
        tcp_lane_free(lane);
        return status;
    }
    tcp_group_wake(group);
    *out = tcp_lane_base(lane);
    return 0;
}

bool tcp_group_has(const struct tcp_group *group, unsigned index)
{
    return index == PROTOCOL_ACK_CHANNEL || group->lanes[index];
}

/* The descriptor of the index's present connection, or -1. */
static int connection_of(const struct tcp_group *group, unsigned index)
{
    if (index == PROTOCOL_ACK_CHANNEL)
        return group->ack_fd;
    return group->lanes[index] ? tcp_lane_fd(group->lanes[index]) : -1;
}

uint64_t tcp_group_disconnect(struct tcp_group *group, unsigned index)
{
    if (index != PROTOCOL_ACK_CHANNEL) {
        tcp_lane_disconnect(group->lanes[index]);
        return tcp_lane_received(group->lanes[index]);
    }
    pthread_mutex_lock(&group->lock);
    if (group->ack_fd >= 0)
        net_reset(group->ack_fd);
    close_once(&group->ack_fd);
    pthread_mutex_unlock(&group->lock);
    return 0;
}

int tcp_group_reconnect(struct tcp_group *group, unsigned index, int fd, uint64_t delivered)
{
    net_watch_closely(fd);
    if (index != PROTOCOL_ACK_CHANNEL)
        return tcp_lane_connect(group->lanes[index], fd, delivered);
    pthread_mutex_lock(&group->lock);
    group->ack_fd = fd;
    group->input_size = 0;
    for (unsigned lane = 0; lane < PROTOCOL_MAX_LANES; lane++)
        if (group->lanes[lane] && tcp_lane_received(group->lanes[lane]) >= PROTOCOL_ACKNOWLEDGE_EVERY)
            acknowledge_locked(group, lane, tcp_lane_received(group->lanes[lane]));
    pthread_mutex_unlock(&group->lock);
    return group->error;
}

int tcp_group_find_disconnected(const struct tcp_group *group)
{
    for (int index = PROTOCOL_ACK_CHANNEL; index >= 0; index--)
        if (tcp_group_has(group, (unsigned)index) && connection_of(group, (unsigned)index) < 0)
            return index;
    return -1;
}

bool tcp_group_has_no_connection(const struct tcp_group *group)
{
    for (unsigned index = 0; index < CONNECTIONS; index++)
        if (connection_of(group, index) >= 0)
            return false;
    return true;
}

/* Returns whether it has read anything. */
static bool read_ack_channel(struct tcp_group *group)
{
    char *bytes = (char *)group->input;
    ssize_t got = recv(group->ack_fd, bytes + group->input_size, sizeof group->input - group->input_size, MSG_DONTWAIT);
    size_t size = group->input_size + (size_t)MAX(got, 0), count = size / sizeof *group->input;
    for (const struct acknowledgement *message = group->input; message < group->input + count; message++)
        if (CRYPTO_memcmp(message, &group->peer_goodbye, sizeof *message) == 0)
            group->heard_goodbye = true;
        else if (message->index < PROTOCOL_MAX_LANES && group->lanes[message->index])
            tcp_lane_note_delivered(group->lanes[message->index], message->received);
    group->input_size = size % sizeof *group->input;
    memmove(bytes, group->input + count, group->input_size);
    return got > 0;
}

static bool has_ended(const struct pollfd *watch)
{
    return watch->revents & ~(POLLIN | POLLOUT);
}

/* A peer says goodbye before it closes its lanes, but on another connection, so the close may arrive first. Cutting
 * the lane then would drop the last bytes that the peer sent, and nobody is left to send them again. */
static void await_late_goodbye(struct tcp_group *group, const struct pollfd *lane)
{
    if (lane->revents & (POLLERR | POLLHUP) || group->ack_fd < 0 || !net_has_unread(lane->fd))
        return;
    struct pollfd acks = {.fd = group->ack_fd, .events = POLLIN};
    int64_t deadline = deadline_in(LATE_GOODBYE_MS * 1000L);
    while (!group->heard_goodbye && poll(&acks, 1, (int)(deadline_left(deadline) / 1000)) > 0 &&
           read_ack_channel(group))
        continue;
}

/* The end of a connection ends the link only after the peer's goodbye. A tunnel that restarts closes connections just
 * as a process that exits does. */
static bool is_over(struct tcp_group *group, const struct pollfd *watches)
{
    for (const struct pollfd *watch = watches; watch < watches + CONNECTIONS; watch++)
        if (watch->revents & POLLNVAL)
            tcp_group_end(group, -EBADF);
    for (unsigned index = 0; index < CONNECTIONS && !group->error; index++) {
        if (!has_ended(&watches[index]))
            continue;
        while (group->ack_fd >= 0 && read_ack_channel(group))
            continue;
        if (index != PROTOCOL_ACK_CHANNEL)
            await_late_goodbye(group, &watches[index]);
        if (group->heard_goodbye)
            finish(group);
    }
    return group->error != 0;
}

static void handle_events(struct tcp_group *group, const struct pollfd *watches)
{
    bool inspecting = deadline_left(group->next_round) == 0, all = false;
    if (inspecting)
        group->next_round = deadline_in(ROUND_MS * 1000L);
    for (int index = PROTOCOL_ACK_CHANNEL; index >= 0; index--) {
        const struct pollfd *watch = &watches[index];
        if (watch->fd < 0)
            continue;
        if (all || has_ended(watch) || (inspecting && net_is_stalled(watch->fd))) {
            tcp_group_disconnect(group, (unsigned)index);
            /* Without the acknowledgement channel the network has probably been down. The lanes' connections might
             * outlast that, but TCP's retransmissions could by then be minutes apart, so all are replaced. */
            all = all || index == PROTOCOL_ACK_CHANNEL;
        } else if (watch->revents & POLLIN) {
            read_ack_channel(group);
        } else if (watch->revents & POLLOUT) {
            tcp_lane_catch_up(group->lanes[index]);
        }
    }
}

int tcp_group_watch(struct tcp_group *group, struct pollfd *others, size_t other_count, int timeout_ms)
{
    struct pollfd watches[CONNECTIONS + 1 + TCP_GROUP_MOST_OTHERS], *wake = &watches[CONNECTIONS];
    for (unsigned index = 0; index < CONNECTIONS; index++) {
        int fd = connection_of(group, index);
        /* A lane's own reader takes its bytes, so the monitor waits only for its end, or for room to send again. */
        int more = index == PROTOCOL_ACK_CHANNEL                        ? POLLIN
                   : fd >= 0 && tcp_lane_is_behind(group->lanes[index]) ? POLLOUT
                                                                        : 0;
        watches[index] = (struct pollfd){.fd = fd, .events = (short)(POLLRDHUP | more)};
    }
    *wake = (struct pollfd){.fd = group->wake_fd, .events = POLLIN};
    for (size_t i = 0; i < other_count; i++)
        wake[1 + i] = (struct pollfd){.fd = others[i].fd, .events = others[i].events};
    timeout_ms = timeout_ms < 0 ? ROUND_MS : MIN(timeout_ms, ROUND_MS);
    int status = group->error ? 0 : net_poll(watches, CONNECTIONS + 1 + other_count, timeout_ms);
    if (status < 0)
        tcp_group_end(group, status);
    for (size_t i = 0; i < other_count; i++)
        others[i].revents = wake[1 + i].revents;
    if (wake->revents && eventfd_read(wake->fd, &(eventfd_t){0}) < 0 && errno != EAGAIN)
        tcp_group_end(group, -EBADF);
    if (!is_over(group, watches))
        handle_events(group, watches);
    return group->error;
}
