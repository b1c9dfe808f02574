#include "worker/memory/physical.h"

#include "account/account.h"

#include <sys/param.h>

static CUmemAllocationProp properties = {
    .type = CU_MEM_ALLOCATION_TYPE_PINNED,
    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 0},
};

static CUmemGenericAllocationHandle reserve[YD_MOST_RESERVED / YD_GRANULE];
static atomic_uint reserved;

static bool device_has(CUdevice_attribute attribute)
{
    int value = 0;
    driver_probing = true;
    CUresult result = driver.cuDeviceGetAttribute(&value, attribute, 0);
    driver_probing = false;
    return !result && value;
}

/* The memory is asked for with the abilities that cuMemAlloc gives its own. */
bool physical_init(void)
{
    size_t granule = 0;
    if (!device_has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
        !device_has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        return false;
    if (device_has(CU_DEVICE_ATTRIBUTE_MEM_DECOMPRESS_ALGORITHM_MASK))
        properties.allocFlags.usage = CU_MEM_CREATE_USAGE_HW_DECOMPRESS;
    properties.allocFlags.gpuDirectRDMACapable =
        device_has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    blocks_init(&properties);
    return !driver.cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) &&
           granule == YD_GRANULE;
}

CUresult physical_create(size_t size, struct physical *physical)
{
    *physical = (struct physical){.count = 1, .charge = quota_charge_swappable(size)};
    CUresult result =
        physical->charge ? driver.cuMemCreate(physical->pieces, size, &properties, 0) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result)
        quota_release(physical->charge);
    return result;
}

CUresult physical_take_reserved(size_t size, struct physical *physical)
{
    size_t count = size / YD_GRANULE;
    struct charge *charge = count <= MIN(reserved, PHYSICAL_MOST_PIECES) ? quota_adopt(0, size) : NULL;
    if (!charge)
        return CUDA_ERROR_OUT_OF_MEMORY;
    charge->is_swappable = true;
    *physical = (struct physical){.count = count, .charge = charge};
    for (size_t i = 0; i < count; i++)
        physical->pieces[i] = reserve[--reserved];
    return CUDA_SUCCESS;
}

void physical_release(const struct physical *physical)
{
    for (unsigned i = 0; i < physical->count; i++)
        driver.cuMemRelease(physical->pieces[i]);
    if (physical->blocks)
        blocks_destroy(physical->blocks);
    quota_release(physical->charge);
}

/* A lease that may spill holds none, since its device memory is too scarce to lie unused. */
uint64_t physical_fill_reserve(uint64_t available)
{
    if (account_own_block())
        return 0;
    uint64_t before = physical_reserve_size(), wanted = MIN((available + before) / YD_SLACK_SHARE, YD_MOST_RESERVED);
    while (physical_reserve_size() + YD_GRANULE <= wanted && account_charge_swappable(YD_GRANULE)) {
        if (driver.cuMemCreate(&reserve[reserved], YD_GRANULE, &properties, 0)) {
            account_refund_swappable(YD_GRANULE);
            break;
        }
        reserved++;
    }
    return physical_reserve_size() - before;
}

void physical_drop_reserve(void)
{
    account_refund_swappable(physical_vacate_reserve());
}

uint64_t physical_reserve_size(void)
{
    return (uint64_t)reserved * YD_GRANULE;
}

/* ---- Swapping */

void physical_vacate(struct physical *physical)
{
    while (physical->count)
        driver.cuMemRelease(physical->pieces[--physical->count]);
}

CUresult physical_refill(size_t size, struct physical *physical)
{
    CUresult result = driver.cuMemCreate(physical->pieces, size, &properties, 0);
    physical->count = !result;
    return result;
}

uint64_t physical_vacate_reserve(void)
{
    uint64_t size = physical_reserve_size();
    while (reserved)
        driver.cuMemRelease(reserve[--reserved]);
    return size;
}

CUresult physical_refill_reserve(uint64_t size)
{
    CUresult result = CUDA_SUCCESS;
    while (physical_reserve_size() < size &&
           !(result = driver.cuMemCreate(&reserve[reserved], YD_GRANULE, &properties, 0)))
        reserved++;
    return result;
}
