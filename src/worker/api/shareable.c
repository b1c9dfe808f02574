/* Shareable handles. The exporting worker keeps the driver's descriptor until its client ends the share, and hands it
 * over a local socket to any worker that knows the share's secret. Clients only see shares sealed. */
#include "base/pace.h"
#include "generated/worker.h"
#include "link/core/net.h"
#include "worker/core/job.h"
#include "worker/core/seal.h"
#include "worker/limits/quota.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { TIMEOUT_S = 5 };

struct export
{
    struct charge *charge; /* held, since the descriptor keeps the memory alive */
    yd_share share;
    int fd;
    LIST_ENTRY(export) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, export) exports;

/* Binds or connects a socket. Its address is abstract, so no file is left behind when a worker dies. */
static int open_socket(const yd_share *share, int (*attach)(int fd, __CONST_SOCKADDR_ARG address, socklen_t size))
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *end = stpcpy(address.sun_path + 1, "yonder-share-");
    for (size_t i = 0; i < sizeof share->socket_name; i++)
        end += sprintf(end, "%02x", share->socket_name[i]);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 && attach(fd, (struct sockaddr *)&address, end - (char *)&address) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

static void set_receive_timeout(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = TIMEOUT_S}, sizeof(struct timeval));
}

/* ---- Exporting */

static struct export *find_locked(const yd_share *share)
{
    struct export *export = LIST_FIRST(&exports);
    while (export && CRYPTO_memcmp(&export->share, share, sizeof *share) != 0)
        export = LIST_NEXT(export, link);
    return export;
}

static void hand_over(int peer)
{
    yd_share share;
    set_receive_timeout(peer);
    if (recv(peer, &share, sizeof share, 0) != sizeof share)
        return;
    pthread_mutex_lock(&lock);
    const struct export *export = find_locked(&share);
    if (export)
        net_send_descriptor(peer, &share, sizeof share, export->fd);
    pthread_mutex_unlock(&lock);
}

static void *listener_main(void *listener)
{
    for (int peer; (peer = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EBADF;) {
        if (peer < 0) {
            pace_sleep(TIMEOUT_S * 1000L);
            continue;
        }
        hand_over(peer);
        close(peer);
    }
    return NULL;
}

static bool create_share(yd_share *share)
{
    static yd_share first;
    static bool listening;
    if (getrandom(share, sizeof *share, 0) != sizeof *share)
        return false;
    if (!listening) {
        first = *share;
        int fd = open_socket(share, bind);
        listening = fd >= 0 && listen(fd, SOMAXCONN) == 0 &&
                    pace_start_thread("shares", listener_main, (void *)(intptr_t)fd) == 0;
        if (!listening && fd >= 0)
            close(fd);
    }
    memcpy(share->socket_name, first.socket_name, sizeof share->socket_name);
    return listening;
}

/* Offers `fd` to other workers, and stores the sealed share. The descriptor is closed on failure, or when the share
 * ends. */
static CUresult publish(int fd, struct charge *charge, yd_share *share)
{
    struct export *export = create_share(share) ? malloc(sizeof *export) : NULL;
    if (!export) {
        close(fd);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *export = (struct export){.charge = charge, .share = *share, .fd = fd};
    if (charge)
        charge->references++;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&exports, export, link);
    pthread_mutex_unlock(&lock);
    seal_encrypt(share, sizeof *share);
    return CUDA_SUCCESS;
}

static yd_share unseal(const yd_share *sealed)
{
    yd_share share = sealed ? *sealed : (yd_share){0};
    seal_decrypt(&share, sizeof share);
    return share;
}

CUresult worker_ydEndShare(struct job *job, const yd_share *share)
{
    const yd_share opened = unseal(share);
    pthread_mutex_lock(&lock);
    struct export *export = find_locked(&opened);
    if (export)
        LIST_REMOVE(export, link);
    pthread_mutex_unlock(&lock);
    if (!export)
        return CUDA_ERROR_INVALID_VALUE;
    close(export->fd);
    quota_release(export->charge);
    free(export);
    return CUDA_SUCCESS;
}

CUresult worker_ydExportAllocation(struct job *job, yd_share *share, CUmemGenericAllocationHandle allocation,
                                   unsigned long long flags)
{
    int fd;
    if (!share || !allocation)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result =
        driver.cuMemExportToShareableHandle(&fd, allocation, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, flags);
    return result ? result : publish(fd, (struct charge *)job->origin.subject->attachment, share);
}

CUresult worker_ydExportPool(struct job *job, yd_share *share, CUmemoryPool pool, unsigned long long flags)
{
    int fd;
    if (!share || !pool)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result =
        driver.cuMemPoolExportToShareableHandle(&fd, pool, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, flags);
    return result ? result : publish(fd, NULL, share);
}

/* ---- Importing */

static int fetch_descriptor(const yd_share *sealed)
{
    const yd_share share = unseal(sealed);
    int peer = open_socket(&share, connect), fd = -1;
    if (peer < 0)
        return -1;
    set_receive_timeout(peer);
    yd_share echo;
    if (send(peer, &share, sizeof share, MSG_NOSIGNAL) == sizeof share)
        fd = net_receive_descriptor(peer, &echo, sizeof echo);
    close(peer);
    return fd;
}

CUresult worker_ydImportAllocation(struct job *job, CUmemGenericAllocationHandle *allocation, const yd_share *share)
{
    int fd = fetch_descriptor(share);
    if (fd < 0)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = driver.cuMemImportFromShareableHandle(allocation, (void *)(intptr_t)fd,
                                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(fd);
    return result;
}

CUresult worker_ydImportPool(struct job *job, CUmemoryPool *pool, const yd_share *share, unsigned long long flags)
{
    int fd = fetch_descriptor(share);
    if (fd < 0)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = driver.cuMemPoolImportFromShareableHandle(pool, (void *)(intptr_t)fd,
                                                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, flags);
    close(fd);
    return result;
}
