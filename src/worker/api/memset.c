/* Every memset crosses the link as one call, which becomes the driver's function for its width and shape. */
#include "generated/worker.h"
#include "worker/memory/heat.h"

CUresult worker_ydMemset(struct job *job, CUdeviceptr target, size_t pitch, unsigned value, unsigned element,
                         size_t width, size_t height, CUstream stream)
{
    bool line = height == 1 && !pitch;
    if (heat_listens && width && height)
        heat_name((struct span){target, element * width * height});
    switch (element) {
    case 1:
        return line ? driver.cuMemsetD8Async(target, value, width, stream)
                    : driver.cuMemsetD2D8Async(target, pitch, value, width, height, stream);
    case 2:
        return line ? driver.cuMemsetD16Async(target, value, width, stream)
                    : driver.cuMemsetD2D16Async(target, pitch, value, width, height, stream);
    case 4:
        return line ? driver.cuMemsetD32Async(target, value, width, stream)
                    : driver.cuMemsetD2D32Async(target, pitch, value, width, height, stream);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}
