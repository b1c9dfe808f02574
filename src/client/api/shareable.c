/* Shareable handles. The driver's file descriptor stays in the worker. In its place the program gets a socket with one
 * message in it, which tells an importing worker where to fetch the real descriptor. The program can pass the socket to
 * another process as it would the real one. When its last copy is closed, a thread of the client sees the hang-up and
 * tells the worker to close the real descriptor. Memory that lies on the host may have a file instead: see host/file.h.
 */
#include "base/pace.h"
#include "client/host/mapping.h"
#include "client/host/pool.h"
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
    yd_export_ref ref;
    struct remote *server;
    int own_end;
};

static int watched = -1;

static void end_export(struct exported *exported)
{
    /* A child of a fork may have a copy of the descriptor, which would keep it in the set. */
    epoll_ctl(watched, EPOLL_CTL_DEL, exported->own_end, NULL);
    close(exported->own_end);
    (void)remote_ydEndExport_with(OPTIONS(.server = exported->server), &exported->ref);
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
    if (watched >= 0 && pace_start_thread("yonder-exports", watcher_main, NULL) != 0) {
        close(watched);
        watched = -1;
    }
}

static CUresult write_ref(const yd_export_ref *ref, const struct object *object, int *out)
{
    struct remote *server = object ? object->remote : NULL;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_watcher);
    int ends[2];
    struct exported *exported = malloc(sizeof *exported);
    if (!exported || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
        free(exported);
        (void)remote_ydEndExport_with(OPTIONS(.server = server), ref);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *exported = (struct exported){*ref, server, ends[0]};
    if (fcntl(ends[1], F_SETFD, 0) < 0 || write(ends[0], ref, sizeof *ref) != sizeof *ref ||
        epoll_ctl(watched, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.data.ptr = exported}) < 0) {
        close(ends[1]);
        end_export(exported);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *out = ends[1]; /* NOLINT(clang-analyzer-unix.Malloc): the watcher has the export now */
    return CUDA_SUCCESS;
}

static CUresult begin_import(CUmemAllocationHandleType type)
{
    CUresult result = check_type(type);
    return result ? result : early_before_sharing();
}

static bool read_ref(int fd, yd_export_ref *ref)
{
    return recv(fd, ref, sizeof *ref, MSG_PEEK | MSG_DONTWAIT) == sizeof *ref;
}

CUresult client_cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                             CUmemAllocationHandleType handleType, unsigned long long flags)
{
    yd_export_ref ref;
    CUresult result = shareableHandle ? check_type(handleType) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        result = early_before_sharing();
    if (result || host_export(handle, flags, shareableHandle, &result))
        return result;
    result = remote_ydExportAllocation(&ref, handle, flags);
    return result ? result : write_ref(&ref, object_find((void *)handle, KIND_ALLOCATION), shareableHandle);
}

CUresult client_cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                               CUmemAllocationHandleType shHandleType)
{
    yd_export_ref ref;
    int fd = (int)(intptr_t)osHandle;
    CUresult result = begin_import(shHandleType);
    if (result || host_import(fd, handle, &result))
        return result;
    result = read_ref(fd, &ref) ? remote_ydImportAllocation(handle, &ref) : CUDA_ERROR_INVALID_VALUE;
    /* A multicast object has no properties. */
    CUmemAllocationProp properties;
    if (result || remote_cuMemGetAllocationPropertiesFromHandle_with(OPTIONS(.internal = true), &properties, *handle))
        return result;
    return host_note_created(*handle, 0, &properties);
}

CUresult client_cuMemPoolExportToShareableHandle(void *handle_out, CUmemoryPool pool,
                                                 CUmemAllocationHandleType handleType, unsigned long long flags)
{
    yd_export_ref ref;
    CUresult result = handle_out ? check_type(handleType) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        result = early_before_sharing();
    if (result || host_pool_export(pool, flags, handle_out, &result))
        return result;
    result = remote_ydExportPool(&ref, pool, flags);
    return result ? result : write_ref(&ref, object_find(pool, KIND_POOL), handle_out);
}

CUresult client_cuMemPoolImportFromShareableHandle(CUmemoryPool *pool_out, void *handle,
                                                   CUmemAllocationHandleType handleType, unsigned long long flags)
{
    yd_export_ref ref;
    int fd = (int)(intptr_t)handle;
    CUresult result = begin_import(handleType);
    if (result || host_pool_import(fd, flags, pool_out, &result))
        return result;
    return read_ref(fd, &ref) ? remote_ydImportPool(pool_out, &ref, flags) : CUDA_ERROR_INVALID_VALUE;
}

CUresult client_cuMemPoolExportPointer(CUmemPoolPtrExportData *shareData_out, CUdeviceptr ptr)
{
    CUresult result;
    return host_pool_export_block(ptr, shareData_out, &result) ? result
                                                               : remote_cuMemPoolExportPointer(shareData_out, ptr);
}

CUresult client_cuMemPoolImportPointer(CUdeviceptr *ptr_out, CUmemoryPool pool, CUmemPoolPtrExportData *shareData)
{
    return host_pool_is(pool) ? host_pool_import_block(pool, shareData, ptr_out)
                              : remote_cuMemPoolImportPointer(ptr_out, pool, shareData);
}
