/* Shareable handles. The driver's descriptor stays in the worker. The program gets a socket with one message in it,
 * which says how to redeem that, and can pass it to another process as it would the real one. The socket hangs up when
 * its last copy is closed, and the worker's descriptor goes then. */
#include "base/pace.h"
#include "client/memory/early.h"
#include "client/state/object.h"
#include "client/state/session.h"
#include "generated/client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

static CUresult check_type(CUmemAllocationHandleType type)
{
    if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_SUCCESS;
    return type == CU_MEM_HANDLE_TYPE_FABRIC ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_INVALID_VALUE;
}

struct exported {
    yd_share share;
    struct remote *server;
    int own_end;
};

static int watched = -1;

static void end_export(struct exported *exported)
{
    /* A child of a fork may have a copy of the descriptor, which would keep it in the set. */
    epoll_ctl(watched, EPOLL_CTL_DEL, exported->own_end, NULL);
    close(exported->own_end);
    (void)remote_ydEndShare_with(OPTIONS(.server = exported->server), &exported->share);
    free(exported);
}

static void *watcher_main(void *unused)
{
    for (struct epoll_event closed; !session.lost;)
        if (epoll_wait(watched, &closed, 1, -1) == 1)
            end_export(closed.data.ptr);
        else if (errno != EINTR)
            break;
    return unused;
}

static void start_watcher(void)
{
    watched = epoll_create1(EPOLL_CLOEXEC);
    if (watched >= 0 && pace_start_thread("yonder-shares", watcher_main, NULL) != 0) {
        close(watched);
        watched = -1;
    }
}

static CUresult write_share(const yd_share *share, const struct object *object, int *out)
{
    struct remote *server = object ? object->remote : NULL;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_watcher);
    int ends[2];
    struct exported *exported = malloc(sizeof *exported);
    if (!exported || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        free(exported);
        (void)remote_ydEndShare_with(OPTIONS(.server = server), share);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *exported = (struct exported){*share, server, ends[0]};
    if (fcntl(ends[1], F_SETFD, 0) < 0 || write(ends[0], share, sizeof *share) != sizeof *share ||
        epoll_ctl(watched, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.data.ptr = exported}) < 0) {
        close(ends[1]);
        end_export(exported);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *out = ends[1]; /* NOLINT(clang-analyzer-unix.Malloc): the watcher has the export now */
    return CUDA_SUCCESS;
}

static CUresult read_share(const void *handle, CUmemAllocationHandleType type, yd_share *share)
{
    CUresult result = check_type(type);
    if (!result && recv((int)(intptr_t)handle, share, sizeof *share, MSG_PEEK | MSG_DONTWAIT) != sizeof *share)
        return CUDA_ERROR_INVALID_VALUE;
    return result ? result : early_before_sharing();
}

CUresult client_cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                             CUmemAllocationHandleType handleType, unsigned long long flags)
{
    yd_share share;
    CUresult result = shareableHandle ? check_type(handleType) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        result = early_before_sharing();
    if (!result)
        result = remote_ydExportAllocation(&share, handle, flags);
    return result ? result : write_share(&share, object_find((void *)handle, KIND_ALLOCATION), shareableHandle);
}

CUresult client_cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                               CUmemAllocationHandleType shHandleType)
{
    yd_share share;
    CUresult result = read_share(osHandle, shHandleType, &share);
    return result ? result : remote_ydImportAllocation(handle, &share);
}

CUresult client_cuMemPoolExportToShareableHandle(void *handle_out, CUmemoryPool pool,
                                                 CUmemAllocationHandleType handleType, unsigned long long flags)
{
    yd_share share;
    CUresult result = handle_out ? check_type(handleType) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        result = early_before_sharing();
    if (!result)
        result = remote_ydExportPool(&share, pool, flags);
    return result ? result : write_share(&share, object_find(pool, KIND_POOL), handle_out);
}

CUresult client_cuMemPoolImportFromShareableHandle(CUmemoryPool *pool_out, void *handle,
                                                   CUmemAllocationHandleType handleType, unsigned long long flags)
{
    yd_share share;
    CUresult result = read_share(handle, handleType, &share);
    return result ? result : remote_ydImportPool(pool_out, &share, flags);
}
