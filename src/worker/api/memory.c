/* The calls that allocate and share device memory. An allocation is charged to the lease before the driver sees
 * it. */
#include "account/account.h"
#include "generated/worker.h"
#include "worker/core/job.h"
#include "worker/core/seal.h"
#include "worker/limits/pool_quota.h"
#include "worker/limits/quota.h"
#include "worker/memory/arena.h"

#include <sys/param.h>

/* NVIDIA's driver packs small allocations, and gives each larger one pages of its own. */
enum { SMALL_UNIT = 512, SMALL_LIMIT = 1 << 20, LARGE_UNIT = 2 << 20 };

/* Sizes are products of what the client sends, so they are in floating point, where they cannot wrap. */
static uint64_t footprint(double size)
{
    uint64_t bytes = (uint64_t)MIN(size, 0x1p60);
    return round_up(bytes, bytes > SMALL_LIMIT ? LARGE_UNIT : SMALL_UNIT);
}

/* Without a context nothing is charged, and the driver gives the error. */
static CUresult charge_current(struct job *job, double size)
{
    CUdevice device;
    return driver.cuCtxGetDevice(&device) ? CUDA_SUCCESS : quota_charge_job(job, device, footprint(size));
}

static CUresult hold(struct job *job, const CUdeviceptr *address, size_t size, CUcontext context, CUresult result)
{
    if (!result && size && job->attachment)
        quota_hold((struct span){*address, size}, (struct charge *)job->attachment, context);
    return result;
}

/* ---- Linear memory */

CUresult worker_cuMemAlloc_v2(struct job *job, CUdeviceptr *dptr, size_t bytesize)
{
    CUresult result = charge_current(job, (double)bytesize);
    return result ? result : hold(job, dptr, bytesize, job->origin.context, driver.cuMemAlloc_v2(dptr, bytesize));
}

CUresult worker_cuMemAllocPitch_v2(struct job *job, CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes,
                                   size_t Height, unsigned int ElementSizeBytes)
{
    CUresult result = charge_current(job, (double)round_up(WidthInBytes, SMALL_UNIT) * (double)Height);
    if (!result)
        result = driver.cuMemAllocPitch_v2(dptr, pPitch, WidthInBytes, Height, ElementSizeBytes);
    return hold(job, dptr, WidthInBytes * Height, job->origin.context, result);
}

CUresult worker_cuMemAllocManaged(struct job *job, CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    CUresult result = charge_current(job, (double)bytesize);
    if (!result)
        result = driver.cuMemAllocManaged(dptr, bytesize, flags);
    return hold(job, dptr, bytesize, job->origin.context, result);
}

/* A charge is taken from its addresses before they are freed, and put back if that fails. Afterwards would be too late:
 * the driver may give the addresses to another thread at once. */
struct freeing {
    struct span span;
    CUcontext context;
    struct charge *charge;
};

static void begin_freeing(struct span span, struct freeing *freeing)
{
    freeing->span = span;
    freeing->charge = quota_take(&freeing->span, &freeing->context);
}

static CUresult finish_freeing(const struct freeing *freeing, CUresult result)
{
    if (result && freeing->charge)
        quota_hold(freeing->span, freeing->charge, freeing->context);
    quota_release(freeing->charge);
    return result;
}

CUresult worker_cuMemFree_v2(struct job *job, CUdeviceptr dptr)
{
    struct freeing freeing;
    begin_freeing((struct span){dptr, 1}, &freeing);
    return finish_freeing(&freeing, driver.cuMemFree_v2(arena_hide(dptr)));
}

CUresult worker_cuMemFreeAsync(struct job *job, CUdeviceptr dptr, CUstream hStream)
{
    struct freeing freeing;
    begin_freeing((struct span){dptr, 1}, &freeing);
    return finish_freeing(&freeing, driver.cuMemFreeAsync(arena_hide(dptr), hStream));
}

/* ---- Arrays. The driver does not tell their size, so the charge is that of the elements. */

static double element_size(CUarray_format format, unsigned channels)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return channels;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2.0 * channels;
    default:
        return 4.0 * channels; /* no format has more */
    }
}

static CUresult charge_array(struct job *job, const CUDA_ARRAY3D_DESCRIPTOR *array, unsigned levels)
{
    if (!array || array->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return CUDA_SUCCESS;
    double size = element_size(array->Format, array->NumChannels) * (double)array->Width *
                  (double)MAX(array->Height, 1) * (double)MAX(array->Depth, 1);
    double all_levels = array->Height > 1 ? 4.0 / 3 : 2;
    return charge_current(job, levels > 1 ? size * all_levels : size);
}

CUresult worker_cuArrayCreate_v2(struct job *job, CUarray *pHandle, const CUDA_ARRAY_DESCRIPTOR *pAllocateArray)
{
    const CUDA_ARRAY_DESCRIPTOR *a = pAllocateArray;
    if (a && charge_array(job, &(CUDA_ARRAY3D_DESCRIPTOR){a->Width, a->Height, 0, a->Format, a->NumChannels, 0}, 1))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return driver.cuArrayCreate_v2(pHandle, pAllocateArray);
}

CUresult worker_cuArray3DCreate_v2(struct job *job, CUarray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    CUresult result = charge_array(job, pAllocateArray, 1);
    return result ? result : driver.cuArray3DCreate_v2(pHandle, pAllocateArray);
}

CUresult worker_cuMipmappedArrayCreate(struct job *job, CUmipmappedArray *pHandle,
                                       const CUDA_ARRAY3D_DESCRIPTOR *pMipmappedArrayDesc, unsigned int numMipmapLevels)
{
    CUresult result = charge_array(job, pMipmappedArrayDesc, numMipmapLevels);
    return result ? result : driver.cuMipmappedArrayCreate(pHandle, pMipmappedArrayDesc, numMipmapLevels);
}

/* ---- A context's heap, stacks and printf buffer */

static double limit_size(CUlimit limit, size_t value)
{
    CUdevice device;
    int processors = 0, threads = 0;
    if (limit != CU_LIMIT_STACK_SIZE)
        return limit == CU_LIMIT_MALLOC_HEAP_SIZE || limit == CU_LIMIT_PRINTF_FIFO_SIZE ? (double)value : 0;
    if (driver.cuCtxGetDevice(&device) == CUDA_SUCCESS) {
        driver.cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
        driver.cuDeviceGetAttribute(&threads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, device);
    }
    return (double)value * processors * threads;
}

CUresult worker_cuCtxSetLimit(struct job *job, CUlimit limit, size_t value)
{
    CUcontext context = job->origin.context;
    double size = context ? limit_size(limit, value) : 0;
    if (!size)
        return driver.cuCtxSetLimit(limit, value);
    /* The charge must end with the context, or when the limit is set again. So it is tied to one address inside the
     * driver's context struct, where no allocation can be. */
    CUdeviceptr place = (CUdeviceptr)context + limit;
    CUresult result = charge_current(job, size);
    return result ? result : hold(job, &place, 1, context, driver.cuCtxSetLimit(limit, value));
}

/* ---- The sizes that the client sees are those of its lease */

CUresult worker_cuMemGetInfo_v2(struct job *job, size_t *free, size_t *total)
{
    CUdevice device;
    CUresult result = driver.cuMemGetInfo_v2(free, total);
    if (result || driver.cuCtxGetDevice(&device))
        return result;
    pool_quota_update();
    account_show_memory(device, free ? free : &(uint64_t){0}, total ? total : &(uint64_t){UINT64_MAX});
    if (free)
        *free += physical_reserve_size();
    return CUDA_SUCCESS;
}

CUresult worker_cuDeviceTotalMem_v2(struct job *job, size_t *bytes, CUdevice dev)
{
    CUresult result = driver.cuDeviceTotalMem_v2(bytes, dev);
    if (!result)
        account_show_memory(dev, &(uint64_t){0}, bytes);
    return result;
}

/* ---- IPC */

/* The client only ever holds legacy IPC handles in their sealed form. */
CUresult worker_cuIpcGetMemHandle(struct job *job, CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    CUresult result = driver.cuIpcGetMemHandle(pHandle, dptr);
    if (!result)
        seal_encrypt(pHandle, sizeof *pHandle);
    return result;
}

CUresult worker_cuIpcOpenMemHandle_v2(struct job *job, CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    seal_decrypt(&handle, sizeof handle);
    return driver.cuIpcOpenMemHandle_v2(pdptr, handle, Flags);
}
