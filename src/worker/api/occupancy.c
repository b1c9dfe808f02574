/* Occupancy. */
#include "generated/worker.h"
#include "worker/core/job.h"

CUresult worker_cuOccupancyMaxPotentialBlockSizeWithFlags(struct job *job, int *minGridSize, int *blockSize,
                                                          CUfunction func,
                                                          CUoccupancyB2DSize blockSizeToDynamicSMemSize,
                                                          size_t dynamicSMemSize, int blockSizeLimit,
                                                          unsigned int flags)
{
    if (blockSizeToDynamicSMemSize)
        return CUDA_ERROR_INVALID_VALUE; /* a function of the client's cannot be called here */
    return driver.cuOccupancyMaxPotentialBlockSizeWithFlags(minGridSize, blockSize, func, NULL, dynamicSMemSize,
                                                            blockSizeLimit, flags);
}
