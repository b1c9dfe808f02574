/* The CPU device, which this is linked with, as a card on which a swap out stops part way. While the file
 * $FAULTS/stalled exists, a process gets three large copies to the host, and the fourth waits until the file is
 * removed.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

enum { LARGE = 2 << 20, PASSING = 3 };

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    static int passed;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/stalled", getenv("FAULTS"));
    if (size > LARGE && access(path, F_OK) == 0 && ++passed > PASSING)
        while (access(path, F_OK) == 0)
            usleep(1000);
    return NEXT(cuMemcpyDtoHAsync_v2)(to, from, size, stream);
}
