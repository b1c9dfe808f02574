/* Shareable handles. The exporting worker keeps the driver's descriptor until its client ends the export, and hands it
 * over a local socket to any worker that knows the secret in its reference. Clients only see references sealed. */
#include "worker/api/shareable.h"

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
    yd_export_ref ref;
    LIST_ENTRY(export) link;
    unsigned count;
    int fds[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, export) exports;
static yd_export_ref first; /* all references name the same socket */
static bool listening;

/* Binds or connects a socket. Its address is abstract, so no file is left behind when a worker dies. */
static int open_socket(const yd_export_ref *ref, int (*attach)(int fd, __CONST_SOCKADDR_ARG address, socklen_t size))
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *end = stpcpy(address.sun_path + 1, "yonder-export-");
    for (size_t i = 0; i < sizeof ref->socket_name; i++)
        end += sprintf(end, "%02x", ref->socket_name[i]);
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

static struct export *find_locked(const yd_export_ref *ref)
{
    struct export *export = LIST_FIRST(&exports);
    while (export && CRYPTO_memcmp(&export->ref, ref, sizeof *ref) != 0)
        export = LIST_NEXT(export, link);
    return export;
}

static void hand_over(int peer)
{
    yd_export_ref ref;
    set_receive_timeout(peer);
    if (recv(peer, &ref, sizeof ref, 0) != sizeof ref)
        return;
    pthread_mutex_lock(&lock);
    const struct export *export = find_locked(&ref);
    for (unsigned i = 0; export && i < export->count; i++)
        net_send_descriptor(peer, &ref, sizeof ref, export->fds[i]);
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

static bool create_ref(yd_export_ref *ref)
{
    if (getrandom(ref, sizeof *ref, 0) != sizeof *ref)
        return false;
    if (!listening) {
        first = *ref;
        int fd = open_socket(ref, bind);
        listening = fd >= 0 && listen(fd, SOMAXCONN) == 0 &&
                    pace_start_thread("exports", listener_main, (void *)(intptr_t)fd) == 0;
        if (!listening && fd >= 0)
            close(fd);
    }
    memcpy(ref->socket_name, first.socket_name, sizeof ref->socket_name);
    return listening;
}

static void close_all(const int *fds, unsigned count)
{
    while (count--)
        close(fds[count]);
}

CUresult shareable_publish(const int *fds, unsigned count, struct charge *charge, yd_export_ref *ref)
{
    struct export *export = create_ref(ref) ? malloc(sizeof *export + count * sizeof *fds) : NULL;
    if (!export) {
        close_all(fds, count);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *export = (struct export){.charge = charge, .ref = *ref, .count = count};
    memcpy(export->fds, fds, count * sizeof *fds);
    if (charge)
        charge->references++;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&exports, export, link);
    pthread_mutex_unlock(&lock);
    seal_encrypt(ref, sizeof *ref);
    return CUDA_SUCCESS;
}

static yd_export_ref unseal(const yd_export_ref *sealed)
{
    yd_export_ref ref = sealed ? *sealed : (yd_export_ref){0};
    seal_decrypt(&ref, sizeof ref);
    return ref;
}

CUresult worker_ydEndExport(struct job *job, const yd_export_ref *ref)
{
    const yd_export_ref opened = unseal(ref);
    pthread_mutex_lock(&lock);
    struct export *export = find_locked(&opened);
    if (export)
        LIST_REMOVE(export, link);
    pthread_mutex_unlock(&lock);
    if (!export)
        return CUDA_ERROR_INVALID_VALUE;
    close_all(export->fds, export->count);
    quota_release(export->charge);
    free(export);
    return CUDA_SUCCESS;
}

CUresult worker_ydExportAllocation(struct job *job, yd_export_ref *ref, CUmemGenericAllocationHandle allocation,
                                   unsigned long long flags)
{
    int fd;
    if (!ref || !allocation)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result =
        driver.cuMemExportToShareableHandle(&fd, allocation, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, flags);
    return result ? result : shareable_publish(&fd, 1, (struct charge *)job->origin.subject->attachment, ref);
}

CUresult worker_ydExportPool(struct job *job, yd_export_ref *ref, CUmemoryPool pool, unsigned long long flags)
{
    int fd;
    if (!ref || !pool)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result =
        driver.cuMemPoolExportToShareableHandle(&fd, pool, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, flags);
    return result ? result : shareable_publish(&fd, 1, NULL, ref);
}

/* ---- Importing */

bool shareable_is_own(const yd_export_ref *ref)
{
    return listening && memcmp(unseal(ref).socket_name, first.socket_name, sizeof first.socket_name) == 0;
}

/* The exporter closes the connection after the last descriptor. */
unsigned shareable_fetch(const yd_export_ref *ref, int *fds, unsigned most)
{
    const yd_export_ref opened = unseal(ref);
    int peer = open_socket(&opened, connect);
    if (peer < 0)
        return 0;
    set_receive_timeout(peer);
    yd_export_ref echo;
    unsigned count = 0;
    if (send(peer, &opened, sizeof opened, MSG_NOSIGNAL) == sizeof opened)
        while (count < most && (fds[count] = net_receive_descriptor(peer, &echo, sizeof echo)) >= 0)
            count++;
    close(peer);
    return count;
}

CUresult worker_ydImportAllocation(struct job *job, CUmemGenericAllocationHandle *allocation, const yd_export_ref *ref)
{
    int fd;
    if (!shareable_fetch(ref, &fd, 1))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = driver.cuMemImportFromShareableHandle(allocation, (void *)(intptr_t)fd,
                                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(fd);
    return result;
}

CUresult worker_ydImportPool(struct job *job, CUmemoryPool *pool, const yd_export_ref *ref, unsigned long long flags)
{
    int fd;
    if (!shareable_fetch(ref, &fd, 1))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = driver.cuMemPoolImportFromShareableHandle(pool, (void *)(intptr_t)fd,
                                                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, flags);
    close(fd);
    return result;
}
