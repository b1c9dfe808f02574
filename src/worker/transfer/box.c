#include "worker/transfer/box.h"

#include "worker/core/driver.h"

/* One row of linear memory is a plain copy. One row of an array still needs a 3D copy, since it has no address. */
CUresult box_write(const yd_box *box, const void *packed, CUstream stream)
{
    if (box_is_line(box))
        return driver.cuMemcpyHtoDAsync_v2(box->address, packed, box->width, stream);
    const CUDA_MEMCPY3D copy = {
        .srcMemoryType = CU_MEMORYTYPE_HOST,
        .srcHost = packed,
        .srcPitch = box->width,
        .srcHeight = box->height,
        .dstMemoryType = box->array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_DEVICE,
        .dstArray = box->array,
        .dstDevice = box->array ? 0 : box->address,
        .dstXInBytes = box->x,
        .dstY = box->y,
        .dstZ = box->z,
        .dstLOD = box->level,
        .dstPitch = box->pitch,
        .dstHeight = box->rows,
        .WidthInBytes = box->width,
        .Height = box->height,
        .Depth = box->depth,
    };
    return driver.cuMemcpy3DAsync_v2(&copy, stream);
}

CUresult box_read(const yd_box *box, void *packed, CUstream stream)
{
    if (box_is_line(box))
        return driver.cuMemcpyDtoHAsync_v2(packed, box->address, box->width, stream);
    const CUDA_MEMCPY3D copy = {
        .dstMemoryType = CU_MEMORYTYPE_HOST,
        .dstHost = packed,
        .dstPitch = box->width,
        .dstHeight = box->height,
        .srcMemoryType = box->array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_DEVICE,
        .srcArray = box->array,
        .srcDevice = box->array ? 0 : box->address,
        .srcXInBytes = box->x,
        .srcY = box->y,
        .srcZ = box->z,
        .srcLOD = box->level,
        .srcPitch = box->pitch,
        .srcHeight = box->rows,
        .WidthInBytes = box->width,
        .Height = box->height,
        .Depth = box->depth,
    };
    return driver.cuMemcpy3DAsync_v2(&copy, stream);
}
