#include "cpu/ipc/fd_passing.h"

#include "base/pace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { TIMEOUT_S = 5, RETRY_US = 5000 };

static struct {
    uint64_t id;
    uint8_t secret[32];
} server;

struct fd_message {
    struct msghdr message;
    struct iovec part;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void fd_message_init(struct fd_message *packet)
{
    *packet = (struct fd_message){
        .message = {.msg_iov = &packet->part,
                    .msg_iovlen = 1,
                    .msg_control = packet->control,
                    .msg_controllen = sizeof packet->control},
        .part = {&packet->byte, 1},
    };
}

static void set_receive_timeout(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = TIMEOUT_S}, sizeof(struct timeval));
}

static int open_socket(uint64_t id, int (*attach)(int fd, __CONST_SOCKADDR_ARG address, socklen_t size))
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "yonder-cpu-%016" PRIx64, id);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && attach(fd, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static void sign(struct fd_token *token)
{
    struct hmac_sha256_ctx hash;
    hmac_sha256_set_key(&hash, sizeof server.secret, server.secret);
    hmac_sha256_update(&hash, offsetof(struct fd_token, signature), (const uint8_t *)token);
    hmac_sha256_digest(&hash, sizeof token->signature, token->signature);
}

static void serve(int peer)
{
    struct fd_token received, expected;
    set_receive_timeout(peer);
    if (recv(peer, &received, sizeof received, 0) != sizeof received)
        return;
    expected = received;
    sign(&expected);
    int fd = memeql_sec(&received, &expected, sizeof received) ? fcntl((int)received.fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (fd < 0)
        return;
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && !status.st_nlink && status.st_ino == received.inode) {
        struct fd_message packet;
        fd_message_init(&packet);
        struct cmsghdr *header = CMSG_FIRSTHDR(&packet.message);
        *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &fd, sizeof fd);
        sendmsg(peer, &packet.message, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    close(fd);
}

static void *server_main(void *listener)
{
    for (int peer; (peer = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EBADF;) {
        if (peer < 0) {
            pace_sleep(RETRY_US);
            continue;
        }
        serve(peer);
        close(peer);
    }
    return NULL;
}

static bool start_server(void)
{
    int fd = getentropy(&server, sizeof server) == 0 ? open_socket(server.id, bind) : -1;
    bool started =
        fd >= 0 && listen(fd, SOMAXCONN) == 0 && pace_start_thread("cpu-ipc", server_main, (void *)(intptr_t)fd) == 0;
    if (!started && fd >= 0)
        close(fd);
    return started;
}

bool fd_offer(int fd, struct fd_token *out)
{
    static bool started;
    struct stat status;
    started = started || start_server();
    if (!started || fstat(fd, &status) != 0)
        return false;
    *out = (struct fd_token){.socket_id = server.id, .fd = fd, .inode = status.st_ino};
    sign(out);
    return true;
}

int fd_receive(const struct fd_token *token)
{
    int peer = open_socket(token->socket_id, connect), fd = -1;
    if (peer < 0)
        return -1;
    set_receive_timeout(peer);
    struct fd_message packet;
    fd_message_init(&packet);
    ssize_t got = -1;
    if (send(peer, token, sizeof *token, MSG_NOSIGNAL) == sizeof *token)
        while ((got = recvmsg(peer, &packet.message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR)
            continue;
    const struct cmsghdr *header = got == 1 ? CMSG_FIRSTHDR(&packet.message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    close(peer);
    return fd;
}
