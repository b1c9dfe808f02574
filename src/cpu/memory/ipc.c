/* Sharing device memory between processes: cuIpcGetMemHandle and cuIpcOpenMemHandle. */
#include "cpu/core/region.h"
#include "cpu/ipc/handle.h"
#include "cpu/stream/stream.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool map_over(struct region *region, int fd)
{
    return mmap(pointer_of(region->base), region->mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                0) != MAP_FAILED;
}

/* Copies an allocation into a memory file, and maps that at the same address. This is put off until a handle is asked
 * for, because private memory gets huge pages and needs no descriptor. */
static CUresult move_to_file(struct region *region)
{
    int fd = ipc_create_file(region->mapped_bytes);
    if (fd < 0)
        return CUDA_ERROR_MAP_FAILED;
    size_t copied = 0;
    for (ssize_t step = 1; copied < region->size && step > 0; copied += step > 0 ? (size_t)step : 0)
        step = write(fd, pointer_of(region->base + copied), region->size - copied);
    if (copied < region->size || !map_over(region, fd)) {
        close(fd);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    region->file = fd;
    return CUDA_SUCCESS;
}

static CUresult find_shareable(CUdeviceptr address, struct region **region)
{
    *region = region_find(address);
    REQUIRE(*region && (*region)->kind == REGION_DEVICE);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    CONTEXT_ENTER();
    REQUIRE(handle);
    struct region *region;
    TRY(find_shareable(address, &region));
    if (region->file < 0)
        TRY(streams_drain(region->context)); /* a kernel's writes during the move would be lost */
    TRY(find_shareable(address, &region));   /* the wait released the lock, so look it up again */
    if (region->file < 0)
        TRY(move_to_file(region));
    return ipc_handle_create(IPC_MEMORY, region->file, region->size, handle->reserved);
}

static CUresult import(CUcontext context, int fd, size_t size, struct region **region)
{
    struct stat about;
    if (fstat(fd, &about) != 0)
        return CUDA_ERROR_MAP_FAILED;
    *region = region_find_imported(context, about.st_ino);
    if (*region)
        return CUDA_SUCCESS;
    TRY(region_allocate(context, REGION_IMPORTED, size, region));
    if (!map_over(*region, fd)) {
        region_destroy(*region);
        return CUDA_ERROR_MAP_FAILED;
    }
    (*region)->inode = about.st_ino;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    CONTEXT_ENTER();
    REQUIRE(address && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    int fd;
    size_t size = 0;
    struct region *region;
    TRY(ipc_handle_open(IPC_MEMORY, handle.reserved, &fd, &size));
    CUresult result = import(context, fd, size, &region);
    close(fd);
    TRY(result);
    region->open_count++;
    *address = region->base;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    CONTEXT_ENTER();
    TRY(streams_drain(context));
    struct region *region = region_find(address);
    REQUIRE(region && region->kind == REGION_IMPORTED && region->base == address);
    if (--region->open_count == 0)
        region_destroy(region);
    return CUDA_SUCCESS;
}
