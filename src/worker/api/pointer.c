/* Attributes of pointers and ranges. The handles and ordinals among the answers are translated for the client. */
#include "generated/worker.h"
#include "worker/core/device.h"
#include "worker/core/job.h"

static void translate_attribute(struct job *job, CUpointer_attribute attribute, uint64_t *value)
{
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *value = (unsigned)device_to_client((CUdevice)*value);
    if (!*value || (attribute != CU_POINTER_ATTRIBUTE_CONTEXT && attribute != CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE))
        return;
    enum handle_kind kind = attribute == CU_POINTER_ATTRIBUTE_CONTEXT ? KIND_CONTEXT : KIND_POOL;
    const struct object *object = object_for(kind, *value, &job->origin);
    *value = object ? object->entry.handle : 0;
}

CUresult worker_ydPointerAttributes(struct job *job, CUdeviceptr pointer, unsigned count,
                                    const CUpointer_attribute *attributes, int lenient, uint64_t *values,
                                    CUresult *results)
{
    if (!attributes || !values || !results)
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count; i++) {
        CUpointer_attribute attribute = attributes[i];
        void *value = &values[2UL * i];
        results[i] = lenient ? driver.cuPointerGetAttributes(1, &attribute, &value, pointer)
                             : driver.cuPointerGetAttribute(value, attribute, pointer);
        if (!results[i])
            translate_attribute(job, attribute, value);
    }
    return CUDA_SUCCESS;
}

CUresult worker_cuMemRangeGetAttribute(struct job *job, void *data, size_t dataSize, CUmem_range_attribute attribute,
                                       CUdeviceptr devPtr, size_t count)
{
    CUresult result = driver.cuMemRangeGetAttribute(data, dataSize, attribute, devPtr, count);
    bool ordinals = attribute == CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION ||
                    attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY ||
                    attribute == CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION;
    if (!result && (attribute == CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID ||
                    attribute == CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID)) {
        /* The attribute before each of these gives its type. */
        CUmemLocationType type;
        result = driver.cuMemRangeGetAttribute(&type, sizeof type, attribute - 1, devPtr, count);
        ordinals = !result && type == CU_MEM_LOCATION_TYPE_DEVICE;
    }
    for (size_t i = 0; !result && ordinals && i < dataSize / sizeof(CUdevice); i++)
        ((CUdevice *)data)[i] = device_to_client(((CUdevice *)data)[i]);
    return result;
}
