/* Shareable handles. The exporting worker keeps the driver's descriptor until its client ends the export, and hands it
 * over a local socket to any worker that knows the secret in its reference. Clients only see references sealed.
 *
 * After a move, programs still hold references that another server's workers have sealed. Unsealed here they are noise,
 * but the same noise in each of the tenant's workers. So the exporter listens at whatever socket that names. */
#include "worker/api/shareable.h"

#include "account/account.h"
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
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { TIMEOUT_S = 5, REPLAY_PATIENCE_US = 5000000, RETRY_US = 2000 };

struct export
{
    struct charge *charge; /* held, since the descriptor keeps the memory alive */
    yd_export_ref ref;
    LIST_ENTRY(export) link;
    int listener; /* of one that came with a move, and otherwise -1 */
    unsigned count;
    int fds[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, export) exports;
static yd_export_ref first; /* all new references name the same socket */
static atomic_int own_listener = -1;
static int listeners = -1; /* an epoll set */

/* Binds or connects a socket. Its address is abstract, so no file is left behind when a worker dies. */
static int open_socket(const yd_export_ref *ref, int (*attach)(int fd, __CONST_SOCKADDR_ARG address, socklen_t size))
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *end = stpcpy(address.sun_path + 1, "yonder-export-");
    for (size_t i = 0; i < sizeof ref->socket_name; i++)
        end += sprintf(end, "%02x", ref->socket_name[i]);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (attach == bind ? SOCK_NONBLOCK : 0), 0);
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

static yd_export_ref unseal(const yd_export_ref *sealed)
{
    yd_export_ref ref = sealed ? *sealed : (yd_export_ref){0};
    seal_decrypt(&ref, sizeof ref);
    return ref;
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

/* An export may have ended, and its descriptor's number been used again. */
static int accept_at(int listener)
{
    pthread_mutex_lock(&lock);
    const struct export *export = LIST_FIRST(&exports);
    while (export && export->listener != listener)
        export = LIST_NEXT(export, link);
    int peer = export || listener == own_listener ? accept4(listener, NULL, NULL, SOCK_CLOEXEC) : -1;
    pthread_mutex_unlock(&lock);
    return peer;
}

static void *listener_main(void *unused)
{
    for (struct epoll_event event;;) {
        int peer = epoll_wait(listeners, &event, 1, -1) == 1 ? accept_at(event.data.fd) : -1;
        if (peer < 0) {
            pace_sleep(RETRY_US);
            continue;
        }
        hand_over(peer);
        close(peer);
    }
    return unused;
}

static int listen_at(const yd_export_ref *ref)
{
    static bool has_thread;
    if (listeners < 0)
        listeners = epoll_create1(EPOLL_CLOEXEC);
    has_thread = has_thread || (listeners >= 0 && pace_start_thread("exports", listener_main, NULL) == 0);
    int fd = has_thread ? open_socket(ref, bind) : -1;
    if (fd < 0 || (listen(fd, SOMAXCONN) == 0 &&
                   epoll_ctl(listeners, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}) == 0))
        return fd;
    close(fd);
    return -1;
}

static bool create_ref(yd_export_ref *ref)
{
    if (getrandom(ref, sizeof *ref, 0) != sizeof *ref)
        return false;
    if (own_listener < 0) {
        first = *ref;
        own_listener = listen_at(ref);
    }
    memcpy(ref->socket_name, first.socket_name, sizeof ref->socket_name);
    return own_listener >= 0;
}

static void close_all(const int *fds, unsigned count)
{
    while (count--)
        close(fds[count]);
}

CUresult shareable_publish(const struct job *job, const int *fds, unsigned count, struct charge *charge,
                           yd_export_ref *ref)
{
    account_note_export();
    if (job_is_replay(job))
        *ref = unseal(ref);
    int listener = job_is_replay(job) ? listen_at(ref) : -1;
    bool has_ref = job_is_replay(job) ? listener >= 0 : create_ref(ref);
    struct export *export = has_ref ? malloc(sizeof *export + count * sizeof *fds) : NULL;
    if (!export) {
        close_all(&listener, listener >= 0);
        close_all(fds, count);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *export = (struct export){.charge = charge, .ref = *ref, .listener = listener, .count = count};
    memcpy(export->fds, fds, count * sizeof *fds);
    if (charge)
        charge->references++;
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&exports, export, link);
    pthread_mutex_unlock(&lock);
    seal_encrypt(ref, sizeof *ref);
    return CUDA_SUCCESS;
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
    close_all(&export->listener, export->listener >= 0);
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
    return result ? result : shareable_publish(job, &fd, 1, (struct charge *)job->origin.subject->attachment, ref);
}

CUresult worker_ydExportPool(struct job *job, yd_export_ref *ref, CUmemoryPool pool, unsigned long long flags)
{
    int fd;
    if (!ref || !pool)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result =
        driver.cuMemPoolExportToShareableHandle(&fd, pool, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, flags);
    return result ? result : shareable_publish(job, &fd, 1, NULL, ref);
}

/* ---- Importing */

bool shareable_is_own(const yd_export_ref *ref)
{
    const yd_export_ref opened = unseal(ref);
    pthread_mutex_lock(&lock);
    bool is_listed = find_locked(&opened) != NULL;
    pthread_mutex_unlock(&lock);
    return is_listed ||
           (own_listener >= 0 && memcmp(opened.socket_name, first.socket_name, sizeof first.socket_name) == 0);
}

/* The exporter closes the connection after the last descriptor. */
unsigned shareable_fetch(const struct job *job, const yd_export_ref *ref, int *fds, unsigned most)
{
    account_note_import();
    const yd_export_ref opened = unseal(ref);
    /* The exporter's journal is being replayed at the same time. */
    int64_t deadline = deadline_in(job_is_replay(job) ? REPLAY_PATIENCE_US : 0);
    int peer;
    while ((peer = open_socket(&opened, connect)) < 0 && deadline_left(deadline) > 0)
        pace_sleep(RETRY_US);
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
    if (!shareable_fetch(job, ref, &fd, 1))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = driver.cuMemImportFromShareableHandle(allocation, (void *)(intptr_t)fd,
                                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(fd);
    return result;
}

CUresult worker_ydImportPool(struct job *job, CUmemoryPool *pool, const yd_export_ref *ref, unsigned long long flags)
{
    int fd;
    if (!shareable_fetch(job, ref, &fd, 1))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = driver.cuMemPoolImportFromShareableHandle(pool, (void *)(intptr_t)fd,
                                                                CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, flags);
    close(fd);
    return result;
}
