#include "worker/transfer/staging.h"

#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/space.h"

enum { HUGE_PAGE = 2 << 20 };

CUresult staging_allocate(CUcontext context, size_t size, uint8_t **out)
{
    static _Atomic uint64_t used;
    uint64_t address = SPACE_STAGING.start + atomic_fetch_add(&used, round_up(size, HUGE_PAGE)) % SPACE_STAGING.size;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    uint8_t *bytes = mmap((void *)address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (bytes == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    madvise(bytes, size, MADV_HUGEPAGE);
    CUcontext before = context_enter(context);
    CUresult result =
        driver.cuMemHostRegister_v2(bytes, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    context_enter(before);
    if (result)
        munmap(bytes, size);
    else
        *out = bytes;
    return result;
}

void staging_free(uint8_t *bytes, size_t size)
{
    driver.cuMemHostUnregister(bytes);
    munmap(bytes, size);
}
