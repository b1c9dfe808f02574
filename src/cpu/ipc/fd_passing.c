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

enum { PATIENCE_S = 5, PAUSE_US = 5000 };

static struct {
    uint64_t name;
    uint8_t secret[32];
} own;

struct parcel {
    struct msghdr message;
    struct iovec part;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void parcel_init(struct parcel *parcel)
{
    *parcel = (struct parcel){
        .message = {.msg_iov = &parcel->part,
                    .msg_iovlen = 1,
                    .msg_control = parcel->control,
                    .msg_controllen = sizeof parcel->control},
        .part = {&parcel->byte, 1},
    };
}

static void limit_patience(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = PATIENCE_S}, sizeof(struct timeval));
}

static int open_socket(uint64_t name, int (*attach)(int fd, __CONST_SOCKADDR_ARG address, socklen_t size))
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "yonder-cpu-%016" PRIx64, name);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && attach(fd, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static void sign(struct voucher *voucher)
{
    struct hmac_sha256_ctx hash;
    hmac_sha256_set_key(&hash, sizeof own.secret, own.secret);
    hmac_sha256_update(&hash, offsetof(struct voucher, proof), (const uint8_t *)voucher);
    hmac_sha256_digest(&hash, sizeof voucher->proof, voucher->proof);
}

static void lend(int peer)
{
    struct voucher shown, genuine;
    limit_patience(peer);
    if (recv(peer, &shown, sizeof shown, 0) != sizeof shown)
        return;
    genuine = shown;
    sign(&genuine);
    int fd = memeql_sec(&shown, &genuine, sizeof shown) ? fcntl((int)shown.fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (fd < 0)
        return;
    struct stat about;
    if (fstat(fd, &about) == 0 && S_ISREG(about.st_mode) && !about.st_nlink && about.st_ino == shown.inode) {
        struct parcel parcel;
        parcel_init(&parcel);
        struct cmsghdr *header = CMSG_FIRSTHDR(&parcel.message);
        *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(header), &fd, sizeof fd);
        sendmsg(peer, &parcel.message, MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    close(fd);
}

static void *lender_main(void *listener)
{
    for (int peer; (peer = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EBADF;) {
        if (peer < 0) {
            pace_sleep(PAUSE_US);
            continue;
        }
        lend(peer);
        close(peer);
    }
    return NULL;
}

static bool start_lending(void)
{
    int fd = getentropy(&own, sizeof own) == 0 ? open_socket(own.name, bind) : -1;
    bool started = fd >= 0 && listen(fd, SOMAXCONN) == 0 &&
                   pace_start_thread("cpu-lender", lender_main, (void *)(intptr_t)fd) == 0;
    if (!started && fd >= 0)
        close(fd);
    return started;
}

bool lending_offer(int fd, struct voucher *out)
{
    static bool started;
    struct stat about;
    started = started || start_lending();
    if (!started || fstat(fd, &about) != 0)
        return false;
    *out = (struct voucher){.lender = own.name, .fd = fd, .inode = about.st_ino};
    sign(out);
    return true;
}

int lending_redeem(const struct voucher *voucher)
{
    int peer = open_socket(voucher->lender, connect), fd = -1;
    if (peer < 0)
        return -1;
    limit_patience(peer);
    struct parcel parcel;
    parcel_init(&parcel);
    ssize_t got = -1;
    if (send(peer, voucher, sizeof *voucher, MSG_NOSIGNAL) == sizeof *voucher)
        while ((got = recvmsg(peer, &parcel.message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR)
            continue;
    const struct cmsghdr *header = got == 1 ? CMSG_FIRSTHDR(&parcel.message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    close(peer);
    return fd;
}
