/* Virtual memory. An allocation stays charged until its handle is released and all its mappings are gone.
 * cuMemUnmap is in host.c, with the mirrors that it must heed. */
#include "account/account.h"
#include "generated/worker.h"
#include "worker/addresses/steering.h"
#include "worker/limits/quota.h"
#include "worker/memory/arena.h"

#include <limits.h>

CUresult worker_cuMemCreate(struct job *job, CUmemGenericAllocationHandle *handle, size_t size,
                            const CUmemAllocationProp *prop, unsigned long long flags)
{
    /* The driver refuses a device that does not exist. */
    unsigned device = prop ? quota_device_of(&prop->location) : UINT_MAX;
    CUresult result = device <= ACCOUNT_HOST ? quota_charge_job(job, device, size) : CUDA_SUCCESS;
    return result ? result : driver.cuMemCreate(handle, size, prop, flags);
}

CUresult worker_cuMemMap(struct job *job, CUdeviceptr ptr, size_t size, size_t offset,
                         CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    if (arena_overlaps((struct span){ptr, size}))
        return CUDA_ERROR_INVALID_VALUE;
    const struct object *allocation = job->origin.subject;
    struct charge *charge = allocation ? (struct charge *)allocation->attachment : NULL;
    /* Imported memory would outlast its exporter's charge, so it is charged here too. */
    CUmemAllocationProp prop;
    if (!charge && allocation && !driver.cuMemGetAllocationPropertiesFromHandle(&prop, handle)) {
        if (quota_charge_job(job, quota_device_of(&prop.location), size))
            return CUDA_ERROR_OUT_OF_MEMORY;
        charge = (struct charge *)job->attachment;
    }
    CUresult result = driver.cuMemMap(ptr, size, offset, handle, flags);
    if (!result && charge)
        quota_hold((struct span){ptr, size}, charge, NULL);
    return result;
}

/* The handle is the one that the memory was mapped with, and each retention needs a release of its own. */
CUresult worker_cuMemRetainAllocationHandle(struct job *job, CUmemGenericAllocationHandle *handle, void *addr)
{
    CUresult result = driver.cuMemRetainAllocationHandle(handle, (void *)arena_hide((CUdeviceptr)addr));
    if (!result)
        object_retain(KIND_ALLOCATION, *handle);
    return result;
}

CUresult worker_cuMemAddressReserve(struct job *job, CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                                    unsigned long long flags)
{
    return steering_reserve(ptr, size, alignment, addr, flags);
}

/* A plug could keep the addresses from being reserved again. */
CUresult worker_cuMemAddressFree(struct job *job, CUdeviceptr ptr, size_t size)
{
    steering_unplug();
    return driver.cuMemAddressFree(ptr, size);
}
