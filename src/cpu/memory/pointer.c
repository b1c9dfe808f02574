/* Pointer attributes. */
#include "cpu/core/context.h"
#include "cpu/core/region.h"
#include "cpu/memory/virtual.h"

#include <string.h>

#define ANSWER(type, value) (memcpy(data, &(type){value}, sizeof(type)), CUDA_SUCCESS)

/* `region` is all zeros for memory that the device does not know. */
static CUresult describe(const struct region *region, CUdeviceptr address, CUpointer_attribute attribute, void *data)
{
    bool known = region->size, host = region_is_host(region);
    CUmemorytype type = host || (region->kind == REGION_MAPPED && virtual_is_on_host(region)) ? CU_MEMORYTYPE_HOST
                                                                                              : CU_MEMORYTYPE_DEVICE;
    CUdeviceptr range_base = region->base;
    size_t range_size = region->size;
    if (region->kind == REGION_MAPPED)
        virtual_reservation(address, &range_base, &range_size);

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(void *, region->kind == REGION_VARIABLE ? context_current() : region->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(unsigned, known ? type : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(CUdeviceptr, known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(CUdeviceptr, !known || host || region->managed ? address : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(unsigned, region->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return ANSWER(uint64_t, region->id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(unsigned, region->managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, known ? 0 : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return known ? ANSWER(CUdeviceptr, range_base) : CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return known ? ANSWER(size_t, range_size) : CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return ANSWER(CUdeviceptr, region->base);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return ANSWER(size_t, region->mapped_bytes ? region->mapped_bytes : region->size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(unsigned, known);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        return ANSWER(unsigned, region->access);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(void *, region_is_pooled(region) ? region->owner : NULL);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return ANSWER(uint64_t, region->kind == REGION_MAPPED ? virtual_handle_types(region) : 0);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(unsigned, known && region->kind == REGION_DEVICE);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        return ANSWER(unsigned, 0);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    DRIVER_ENTER();
    const struct region *region = region_find(address);
    REQUIRE(data && region);
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || region_is_host(region) || region->managed);
    return describe(region, address, attribute, data);
}

/* Unlike the call for one attribute, this gives default values for an unknown address. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr address)
{
    static const struct region unknown;
    DRIVER_ENTER();
    REQUIRE(count && attributes && data);
    const struct region *region = region_find(address);
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(data[i]);
        TRY(describe(region ? region : &unknown, address, attributes[i], data[i]));
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    DRIVER_ENTER();
    struct region *region = region_find(address);
    REQUIRE(value && region && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    region->sync_memops = *(const unsigned char *)value;
    return CUDA_SUCCESS;
}
