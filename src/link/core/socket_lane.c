/* The lane that is a stream socket and nothing more. */
#include "link/core/lane.h"
#include "link/core/net.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct socket_lane {
    struct lane lane;
    int fd;
    atomic_int error; /* the first failure, kept here since a socket that is shut down would still hand out what it had
                         queued */
};

static int fail(struct socket_lane *self, int error)
{
    atomic_compare_exchange_strong(&self->error, &(int){0}, error);
    shutdown(self->fd, SHUT_RDWR);
    return self->error;
}

/* After a blocking call has failed: returns 0 if it only timed out or was interrupted and should be repeated, or else
 * the error. */
static int check_interruption(void)
{
    return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

static int socket_send(struct lane *lane, const struct iovec *parts, int count)
{
    struct socket_lane *self = (struct socket_lane *)lane;
    size_t done = 0; /* of parts[0] */
    while (!self->error) {
        for (; count > 0 && done >= parts->iov_len; parts++, count--)
            done -= parts->iov_len;
        if (count == 0)
            return 0;
        struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count < IOV_MAX ? count : IOV_MAX};
        ssize_t sent = done || count == 1
                           ? send(self->fd, (char *)parts->iov_base + done, parts->iov_len - done, MSG_NOSIGNAL)
                           : sendmsg(self->fd, &message, MSG_NOSIGNAL);
        int status = sent < 0 ? check_interruption() : 0;
        if (status < 0)
            return status;
        if (sent > 0)
            done += (size_t)sent;
    }
    return self->error;
}

static ssize_t socket_receive(struct lane *lane, void *buffer, size_t least, size_t capacity)
{
    struct socket_lane *self = (struct socket_lane *)lane;
    int flags = least == 0 ? MSG_DONTWAIT : least == capacity ? MSG_WAITALL : 0;
    size_t done = 0;
    while (!self->error) {
        ssize_t got = recv(self->fd, (char *)buffer + done, capacity - done, flags);
        if (got == 0)
            return fail(self, -ECONNRESET);
        if (got < 0 && least == 0 && errno == EAGAIN)
            return 0;
        int status = got < 0 ? check_interruption() : 0;
        if (status < 0)
            return fail(self, status);
        if (got > 0)
            done += (size_t)got;
        if (done >= least)
            return (ssize_t)done;
    }
    return self->error;
}

static bool socket_wait(struct lane *lane, int64_t timeout_us)
{
    struct socket_lane *self = (struct socket_lane *)lane;
    int64_t deadline = timeout_us > 0 ? deadline_in(timeout_us) : 0;
    while (!self->error) {
        struct timespec limit = {timeout_us / 1000000, timeout_us % 1000000 * 1000};
        int ready = ppoll(&(struct pollfd){.fd = self->fd, .events = POLLIN}, 1, timeout_us < 0 ? NULL : &limit, NULL);
        if (ready >= 0 || errno != EINTR)
            return ready != 0;
        if (timeout_us > 0)
            timeout_us = deadline_left(deadline);
    }
    return true;
}

static void socket_shutdown(struct lane *lane)
{
    fail((struct socket_lane *)lane, -ESHUTDOWN);
}

static void socket_abandon(struct lane *lane)
{
    struct socket_lane *self = (struct socket_lane *)lane;
    self->error = -ESHUTDOWN;
    if (self->fd >= 0)
        close(self->fd);
    self->fd = -1;
}

static void socket_destroy(struct lane *lane)
{
    socket_abandon(lane);
    free(lane);
}

struct lane *socket_lane_create(int fd)
{
    static const struct lane_methods methods = {socket_send,     socket_receive, socket_wait,
                                                socket_shutdown, socket_abandon, socket_destroy};
    struct socket_lane *self = malloc(sizeof *self);
    if (!self) {
        close(fd);
        return NULL;
    }
    *self = (struct socket_lane){.lane.methods = &methods, .fd = fd};
    net_make_blocking(fd);
    return &self->lane;
}

int socket_lane_fd(const struct lane *lane)
{
    return ((const struct socket_lane *)lane)->fd;
}
