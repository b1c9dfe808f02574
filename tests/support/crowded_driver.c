/* The CPU device, which this is linked with, as a card of which all the workers of one server get only 100 MiB between
 * them, as if other programs had the rest. It covers the memory of cuMemCreate, and leaves cuMemAlloc none. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

enum { GRANULE = 2 << 20, GRANULES = 50 };

/* A process has a granule while it has bound that granule's abstract socket, which the kernel frees however it ends. */
static struct {
    int fd; /* 0 if this process does not have it */
    CUmemGenericAllocationHandle owner;
} granules[GRANULES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int take(int index)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "yonder-granule-%d-%d", getppid(), index);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd;
    close(fd);
    return 0;
}

static CUresult release_locked(CUmemGenericAllocationHandle handle)
{
    for (int i = 0; i < GRANULES; i++) {
        if (granules[i].fd && granules[i].owner == handle) {
            close(granules[i].fd);
            granules[i].fd = 0;
        }
    }
    return NEXT(cuMemRelease)(handle);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                     unsigned long long flags)
{
    CUresult result = NEXT(cuMemCreate)(handle, size, prop, flags);
    if (result)
        return result;
    size_t wanted = size / GRANULE;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < GRANULES && wanted; i++) {
        if (!granules[i].fd && (granules[i].fd = take(i))) {
            granules[i].owner = *handle;
            wanted--;
        }
    }
    if (wanted)
        release_locked(*handle);
    pthread_mutex_unlock(&lock);
    return wanted ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    *address = 0;
    return size ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    pthread_mutex_lock(&lock);
    CUresult result = release_locked(handle);
    pthread_mutex_unlock(&lock);
    return result;
}
