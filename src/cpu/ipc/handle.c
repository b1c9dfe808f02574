#include "cpu/ipc/handle.h"

#include "cpu/ipc/fd_passing.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct handle {
    uint32_t kind;
    pid_t owner;
    struct fd_token token;
    uint64_t size;
};

static_assert(sizeof(struct handle) <= CU_IPC_HANDLE_SIZE, "it travels in CUDA's handles");

int ipc_create_file(size_t size)
{
    int fd = memfd_create("yonder-ipc", MFD_CLOEXEC);
    if (fd >= 0 && ftruncate(fd, (off_t)size) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

CUresult ipc_handle_create(enum ipc_kind kind, int fd, size_t size, char bytes[CU_IPC_HANDLE_SIZE])
{
    struct fd_token token;
    if (!fd_offer(fd, &token))
        return CUDA_ERROR_MAP_FAILED;
    memset(bytes, 0, CU_IPC_HANDLE_SIZE);
    memcpy(bytes, &(struct handle){kind, getpid(), token, size}, sizeof(struct handle));
    return CUDA_SUCCESS;
}

CUresult ipc_handle_open(enum ipc_kind kind, const char *bytes, int *fd, size_t *size)
{
    struct handle handle;
    memcpy(&handle, bytes, sizeof handle);
    REQUIRE(handle.kind == kind && handle.size && (!*size || handle.size == *size));
    if (handle.owner == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    *size = handle.size;
    *fd = fd_receive(&handle.token);
    struct stat status;
    if (*fd >= 0 && fstat(*fd, &status) == 0 && (uint64_t)status.st_size >= handle.size)
        return CUDA_SUCCESS;
    if (*fd >= 0)
        close(*fd);
    return CUDA_ERROR_INVALID_HANDLE;
}
