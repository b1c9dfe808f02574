/* The calls that take device memory at once, each charged to the lease before the driver sees it. */
#include "account/account.h"
#include "worker/job.h"
#include "worker/pool.h"
#include "worker/quota.h"

#include <sys/param.h>

/* NVIDIA's driver packs small allocations, and gives each larger one pages of its own. */
enum { SMALL_UNIT = 512, SMALL_LIMIT = 1 << 20, LARGE_UNIT = 2 << 20 };

/* Sizes are products of what the client sends, so they are in floating point, where they cannot wrap. */
static uint64_t footprint(double size)
{
    uint64_t bytes = (uint64_t)MIN(size, 0x1p60);
    return round_up(bytes, bytes > SMALL_LIMIT ? LARGE_UNIT : SMALL_UNIT);
}

/* The charge belongs to the job, and then to the handle that it creates, if any. */
static CUresult charge_job(CUdevice device, uint64_t bytes)
{
    struct charge *charge = quota_charge(device, bytes);
    serving->belonging = charge ? &charge->belonging : NULL;
    return charge ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Without a context nothing is charged, and the driver gives the error. */
static CUresult charge_current(double size)
{
    CUdevice device;
    return driver.cuCtxGetDevice(&device) ? CUDA_SUCCESS : charge_job(device, footprint(size));
}

static CUresult hold(const CUdeviceptr *address, size_t size, CUcontext context, CUresult result)
{
    if (!result && size && serving->belonging)
        quota_hold((struct span){*address, size}, (struct charge *)serving->belonging, context);
    return result;
}

/* ---- Linear memory */

CUresult worker_cuMemAlloc_v2(CUdeviceptr *dptr, size_t bytesize)
{
    CUresult result = charge_current((double)bytesize);
    return result ? result : hold(dptr, bytesize, serving->provenance.context, driver.cuMemAlloc_v2(dptr, bytesize));
}

CUresult worker_cuMemAllocPitch_v2(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                                   unsigned int ElementSizeBytes)
{
    CUresult result = charge_current((double)round_up(WidthInBytes, SMALL_UNIT) * (double)Height);
    if (!result)
        result = driver.cuMemAllocPitch_v2(dptr, pPitch, WidthInBytes, Height, ElementSizeBytes);
    return hold(dptr, WidthInBytes * Height, serving->provenance.context, result);
}

CUresult worker_cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    CUresult result = charge_current((double)bytesize);
    if (!result)
        result = driver.cuMemAllocManaged(dptr, bytesize, flags);
    return hold(dptr, bytesize, serving->provenance.context, result);
}

/* What was taken before the call, because its address may be another's as soon as the driver has it back. */
struct freeing {
    struct span span;
    CUcontext context;
    struct charge *charge;
};

static bool begin_freeing(struct span span, struct freeing *freeing)
{
    freeing->span = span;
    freeing->charge = quota_take(&freeing->span, &freeing->context);
    return freeing->charge != NULL;
}

static CUresult finish_freeing(const struct freeing *freeing, CUresult result)
{
    if (result && freeing->charge)
        quota_hold(freeing->span, freeing->charge, freeing->context);
    quota_release(freeing->charge);
    return result;
}

CUresult worker_cuMemFree_v2(CUdeviceptr dptr)
{
    struct freeing freeing;
    begin_freeing((struct span){dptr, 1}, &freeing);
    return finish_freeing(&freeing, driver.cuMemFree_v2(dptr));
}

CUresult worker_cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    struct freeing freeing;
    begin_freeing((struct span){dptr, 1}, &freeing);
    return finish_freeing(&freeing, driver.cuMemFreeAsync(dptr, hStream));
}

/* ---- Virtual memory. An allocation lasts until its handle is released and all its mappings are gone. */

CUresult worker_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                            unsigned long long flags)
{
    CUresult result = CUDA_SUCCESS;
    if (prop && prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        result = charge_job(ACCOUNT_HOST, size);
    else if (prop && (unsigned)prop->location.id < ACCOUNT_MAX_DEVICES)
        result = charge_job(prop->location.id, size);
    return result ? result : driver.cuMemCreate(handle, size, prop, flags);
}

CUresult worker_cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                         unsigned long long flags)
{
    const struct name *allocation = serving->provenance.subject;
    struct charge *charge = allocation ? (struct charge *)allocation->belonging : NULL;
    /* Imported memory would outlast its exporter's charge, so it is charged here too. */
    CUmemAllocationProp prop;
    if (!charge && allocation && !driver.cuMemGetAllocationPropertiesFromHandle(&prop, handle)) {
        if (charge_job(prop.location.type == CU_MEM_LOCATION_TYPE_DEVICE ? prop.location.id : ACCOUNT_HOST, size))
            return CUDA_ERROR_OUT_OF_MEMORY;
        charge = (struct charge *)serving->belonging;
    }
    CUresult result = driver.cuMemMap(ptr, size, offset, handle, flags);
    if (!result && charge)
        quota_hold((struct span){ptr, size}, charge, NULL);
    return result;
}

CUresult worker_cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    CUresult result = driver.cuMemUnmap(ptr, size);
    for (struct freeing freeing; !result && begin_freeing((struct span){ptr, size}, &freeing);)
        finish_freeing(&freeing, result);
    return result;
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

static CUresult charge_array(const CUDA_ARRAY3D_DESCRIPTOR *array, unsigned levels)
{
    if (!array || array->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return CUDA_SUCCESS;
    double size = element_size(array->Format, array->NumChannels) * (double)array->Width *
                  (double)MAX(array->Height, 1) * (double)MAX(array->Depth, 1);
    double all_levels = array->Height > 1 ? 4.0 / 3 : 2;
    return charge_current(levels > 1 ? size * all_levels : size);
}

CUresult worker_cuArrayCreate_v2(CUarray *pHandle, const CUDA_ARRAY_DESCRIPTOR *pAllocateArray)
{
    const CUDA_ARRAY_DESCRIPTOR *a = pAllocateArray;
    if (a && charge_array(&(CUDA_ARRAY3D_DESCRIPTOR){a->Width, a->Height, 0, a->Format, a->NumChannels, 0}, 1))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return driver.cuArrayCreate_v2(pHandle, pAllocateArray);
}

CUresult worker_cuArray3DCreate_v2(CUarray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    CUresult result = charge_array(pAllocateArray, 1);
    return result ? result : driver.cuArray3DCreate_v2(pHandle, pAllocateArray);
}

CUresult worker_cuMipmappedArrayCreate(CUmipmappedArray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pMipmappedArrayDesc,
                                       unsigned int numMipmapLevels)
{
    CUresult result = charge_array(pMipmappedArrayDesc, numMipmapLevels);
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

CUresult worker_cuCtxSetLimit(CUlimit limit, size_t value)
{
    CUcontext context = serving->provenance.context;
    double size = context ? limit_size(limit, value) : 0;
    if (!size)
        return driver.cuCtxSetLimit(limit, value);
    /* The charge is held by a byte of the driver's own context, where no allocation can be. */
    CUdeviceptr place = (CUdeviceptr)context + limit;
    CUresult result = charge_current(size);
    return result ? result : hold(&place, 1, context, driver.cuCtxSetLimit(limit, value));
}

/* ---- What the client is shown */

CUresult worker_cuMemGetInfo_v2(size_t *free, size_t *total)
{
    CUdevice device;
    CUresult result = driver.cuMemGetInfo_v2(free, total);
    if (result || driver.cuCtxGetDevice(&device))
        return result;
    pool_settle();
    account_adjust_memory(device, free ? free : &(uint64_t){0}, total ? total : &(uint64_t){0});
    return CUDA_SUCCESS;
}

CUresult worker_cuDeviceTotalMem_v2(size_t *bytes, CUdevice dev)
{
    CUresult result = driver.cuDeviceTotalMem_v2(bytes, dev);
    if (!result)
        account_adjust_memory(dev, &(uint64_t){0}, bytes);
    return result;
}
