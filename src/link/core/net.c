#include "link/core/net.h"

#include "base/options.h"
#include "link/core/protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define SPACE " \t\r\n"

enum { LEAST_GRACE_S = 3, MOST_GRACE_S = 86400 };

/* Both tests for a dead connection take about 5 seconds: 2 idle seconds and 3 probes a second apart, or 5
 * retransmissions that start 0.2 seconds apart and double. */
enum { CLOSE_IDLE_S = 2, CLOSE_PROBES = 3, CLOSE_RETRANSMISSIONS = 5 };

static atomic_int grace_s = LEAST_GRACE_S;

int net_read_options(void)
{
    unsigned seconds;
    if (option_number(OPTION_GRACE, LEAST_GRACE_S, MOST_GRACE_S, &seconds) < 0)
        return -EINVAL;
    grace_s = (int)seconds;
    return 0;
}

int net_grace_s(void)
{
    return grace_s;
}

int net_parse_name(const char *text, struct net_name *out)
{
    text += strspn(text, SPACE);
    size_t length = strcspn(text, SPACE);
    char word[sizeof out->text];
    if (length >= sizeof word || text[length + strspn(text + length, SPACE)])
        return -EINVAL;
    memcpy(word, text, length);
    word[length] = '\0';

    char *host = word;
    char *colon = strchr(word, ':');
    if (word[0] == '[') {
        char *bracket = strchr(++host, ']');
        if (!bracket || (bracket[1] && bracket[1] != ':'))
            return -EINVAL;
        *bracket = '\0';
        colon = bracket[1] ? bracket + 1 : NULL;
    } else if (colon != strrchr(word, ':')) {
        colon = NULL;
    }
    unsigned long port = PROTOCOL_DEFAULT_PORT;
    if (colon) {
        *colon++ = '\0';
        port = strtoul(colon, NULL, 10);
        if (!*colon || colon[strspn(colon, "0123456789")] || port > UINT16_MAX)
            return -EINVAL;
    }
    if (!*host || strlen(host) >= sizeof out->host || strpbrk(host, "/,[]"))
        return -EINVAL;
    memcpy(out->host, host, strlen(host) + 1);
    snprintf(out->port, sizeof out->port, "%u", (uint16_t)port);
    snprintf(out->text, sizeof out->text, strchr(host, ':') ? "[%.255s]:%u" : "%.255s:%u", host, (uint16_t)port);
    return 0;
}

int net_resolve(const struct net_name *name, struct addrinfo **out)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    return getaddrinfo(name->host, name->port, &hints, out);
}

int net_local_address(const char *name, struct net_address *out)
{
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof local.sun_path);
    if (length == 0 || length == sizeof local.sun_path)
        return -ENAMETOOLONG;
    memcpy(local.sun_path, name, length);
    if (name[0] == '@')
        local.sun_path[0] = '\0';
    memcpy(&out->storage, &local, sizeof local);
    out->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    return 0;
}

/* Only an address of this machine can be bound. */
bool net_is_own_address(const struct net_address *address)
{
    struct sockaddr_storage any_port = address->storage;
    static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port), "one published");
    memset((char *)&any_port + offsetof(struct sockaddr_in, sin_port), 0, sizeof(in_port_t));
    int fd = socket(any_port.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool own = bind(fd, (struct sockaddr *)&any_port, address->size) == 0;
    close(fd);
    return own;
}

void net_tune(int fd)
{
    int idle = grace_s / 3;
    int interval = (idle + 3) / 4;
    /* TCP_USER_TIMEOUT is not for lanes: it also ends a connection whose peer is alive and merely does not read. Local
     * sockets refuse the TCP settings, and need none. */
    const int settings[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},          {IPPROTO_TCP, TCP_KEEPIDLE, idle},
        {IPPROTO_TCP, TCP_KEEPINTVL, interval}, {IPPROTO_TCP, TCP_KEEPCNT, (grace_s - idle) / interval},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        setsockopt(fd, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
}

void net_expect_reader(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){grace_s * 1000}, sizeof(int));
}

void net_watch_closely(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){CLOSE_IDLE_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){CLOSE_PROBES}, sizeof(int));
}

static struct tcp_info describe(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

bool net_is_stalled(int fd)
{
    struct tcp_info info = describe(fd);
    /* A live peer with a full window also causes retransmissions and probes, but it answers them. So the last answer
     * must be old too. */
    return (info.tcpi_retransmits >= CLOSE_RETRANSMISSIONS || info.tcpi_probes >= CLOSE_RETRANSMISSIONS) &&
           info.tcpi_last_ack_recv > (CLOSE_IDLE_S + CLOSE_PROBES) * 1000;
}

void net_make_blocking(int fd)
{
    fcntl(fd, F_SETFL, 0);
    const struct timeval patience = {.tv_sec = 1};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

void net_reset(int fd)
{
    /* Some kernels refuse to disconnect a socket on which a thread sleeps. There the reset comes with the close. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    if (connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) < 0)
        shutdown(fd, SHUT_RD);
}

bool net_has_unread(int fd)
{
    int size = 0;
    return ioctl(fd, FIONREAD, &size) == 0 && size > 0;
}

int net_poll(struct pollfd *watches, size_t count, int timeout_ms)
{
    struct pollfd open[NET_MOST_WATCHES];
    nfds_t open_count = 0;
    for (size_t i = 0; i < count; i++)
        if (watches[i].fd >= 0)
            open[open_count++] = (struct pollfd){.fd = watches[i].fd, .events = watches[i].events};
    int ready = poll(open, open_count, timeout_ms);
    for (size_t i = 0, next = 0; i < count; i++)
        watches[i].revents = (short)(watches[i].fd >= 0 ? open[next++].revents : 0);
    return ready >= 0 ? ready : errno == EINTR ? 0 : errno == EINVAL ? -EMFILE : -errno;
}

bool net_lacks_files(int error)
{
    return error == -EMFILE || error == -ENFILE;
}

int net_keep_clear(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = errno == EINVAL ? EMFILE : errno; /* EINVAL: the limit on open files allows no higher number */
    close(fd);
    errno = error;
    return moved;
}

static int finish_connecting(int fd, int64_t deadline)
{
    struct pollfd watch = {.fd = fd, .events = POLLOUT};
    int ready;
    do
        ready = poll(&watch, 1, (int)(deadline_left(deadline) / 1000));
    while (ready < 0 && errno == EINTR);
    int error = ETIMEDOUT;
    if (ready > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return -error;
}

int net_connect(const struct net_address *address, int64_t deadline)
{
    atomic_int published;
    return net_connect_at(address, deadline, &published);
}

int net_connect_at(const struct net_address *address, int64_t deadline, atomic_int *published)
{
    int fd = net_keep_clear(socket(address->storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    *published = fd;
    if (fd < 0)
        return -errno;
    net_tune(fd);
    int status = 0;
    if (connect(fd, (const struct sockaddr *)&address->storage, address->size) < 0)
        status = errno == EINPROGRESS ? finish_connecting(fd, deadline) : -errno;
    if (status < 0) {
        *published = -1;
        close(fd);
        return status;
    }
    return fd;
}

int net_receive_by(int fd, void *bytes, size_t size, int64_t deadline)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(fd, (char *)bytes + done, size - done, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN))
            return got ? -errno : -ECONNRESET;
        if (got > 0)
            done += (size_t)got;
        else if (deadline_left(deadline) == 0 || net_is_stalled(fd))
            return -ETIMEDOUT;
        else
            poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)MIN(deadline_left(deadline) / 1000 + 1, 1000));
    }
    return 0;
}

/* A message of one part, with room for one descriptor. */
struct envelope {
    struct msghdr message;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void envelope_init(struct envelope *envelope, const void *bytes, size_t size)
{
    *envelope = (struct envelope){
        .message = {.msg_iov = &envelope->part,
                    .msg_iovlen = 1,
                    .msg_control = envelope->control,
                    .msg_controllen = sizeof envelope->control},
        .part = {(void *)bytes, size},
    };
}

int net_send_descriptor(int socket_fd, const void *bytes, size_t size, int fd)
{
    struct envelope envelope;
    envelope_init(&envelope, bytes, size);
    struct cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    return sendmsg(socket_fd, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int net_receive_descriptor(int socket_fd, void *bytes, size_t size)
{
    struct envelope envelope;
    envelope_init(&envelope, bytes, size);
    envelope.message.msg_controllen = CMSG_LEN(sizeof(int)); /* the padding would let a second descriptor in */
    ssize_t got;
    do
        got = recvmsg(socket_fd, &envelope.message, MSG_CMSG_CLOEXEC);
    while (got < 0 && errno == EINTR);
    if (got <= 0)
        return got < 0 ? -errno : -ECONNRESET;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&envelope.message);
    if (!header || header->cmsg_type != SCM_RIGHTS) /* Linux drops a descriptor for which there is no room */
        return envelope.message.msg_flags & MSG_CTRUNC ? -EMFILE : -EBADMSG;
    int fd;
    memcpy(&fd, CMSG_DATA(header), sizeof fd);
    if ((size_t)got != size) {
        close(fd);
        return -EBADMSG;
    }
    return fd;
}
