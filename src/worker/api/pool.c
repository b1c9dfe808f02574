/* Stream-ordered pools. */
#include "generated/worker.h"
#include "worker/core/device.h"
#include "worker/core/job.h"
#include "worker/limits/pool_quota.h"
#include "worker/limits/quota.h"

CUresult worker_cuMemPoolCreate(struct job *job, CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    CUresult result = driver.cuMemPoolCreate(pool, poolProps);
    if (!result)
        pool_quota_add(*pool, quota_device_of(&poolProps->location));
    return result;
}

CUresult worker_cuMemPoolDestroy(struct job *job, CUmemoryPool pool)
{
    return pool_quota_destroy(pool);
}

CUresult worker_cuMemAllocFromPoolAsync(struct job *job, CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                        CUstream hStream)
{
    CUresult result =
        pool ? pool_quota_charge(bytesize, pool, job_stream_context(job, hStream), hStream) : CUDA_SUCCESS;
    if (result)
        return result;
    result = driver.cuMemAllocFromPoolAsync(dptr, bytesize, pool, hStream);
    pool_quota_update();
    return result;
}

CUresult worker_cuMemAllocAsync(struct job *job, CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    CUresult result = pool_quota_charge(bytesize, NULL, job_stream_context(job, hStream), hStream);
    if (result)
        return result;
    result = driver.cuMemAllocAsync(dptr, bytesize, hStream);
    pool_quota_update();
    return result;
}

CUresult worker_cuMemPoolGetAttribute(struct job *job, CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    CUresult result = driver.cuMemPoolGetAttribute(pool, attr, value);
    if (result || attr != CU_MEMPOOL_ATTR_LOCATION_ID)
        return result;
    CUmemLocationType type;
    result = driver.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_LOCATION_TYPE, &type);
    if (!result && (type == CU_MEM_LOCATION_TYPE_DEVICE || type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN))
        *(CUdevice *)value = device_to_client(*(CUdevice *)value);
    return result;
}
