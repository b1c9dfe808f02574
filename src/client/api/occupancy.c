/* The questions about occupancy that cannot go to the worker as they are. */
#include "client/api/launch.h"
#include "client/state/context.h"
#include "generated/client.h"

#include <sys/param.h>

enum { MOST_ATTRIBUTES = 32, WARP = 32 };

/* The program's function cannot run on the server, so the search is made here: from the largest block down, in whole
 * warps, for the most resident threads. */
static CUresult search_block_size(int *grid, int *block, CUfunction function, CUoccupancyB2DSize shared_for, int limit,
                                  unsigned flags)
{
    int largest, processors, best_blocks = 0, best_size = 0;
    CUresult result = context_check();
    if (result)
        return result;
    CUdevice device = context_current()->device;
    if (handle_kind((uint64_t)function) == KIND_KERNEL)
        result = client_cuKernelGetFunction(&function, (CUkernel)function);
    if (!result)
        result = client_cuFuncGetAttribute(&largest, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
    if (!result)
        result = client_cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    if (result)
        return result;
    limit = limit ? MIN(limit, largest) : largest;
    for (int warps = (limit + WARP - 1) / WARP; warps > 0; warps--) {
        int size = MIN(warps * WARP, limit), blocks;
        result = client_cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, function, size, shared_for(size),
                                                                             flags);
        if (result)
            return result;
        if (blocks * size > best_blocks * best_size) {
            best_blocks = blocks;
            best_size = size;
        }
    }
    *grid = best_blocks * processors;
    *block = best_size;
    return CUDA_SUCCESS;
}

CUresult client_cuOccupancyMaxPotentialBlockSizeWithFlags(int *minGridSize, int *blockSize, CUfunction func,
                                                          CUoccupancyB2DSize blockSizeToDynamicSMemSize,
                                                          size_t dynamicSMemSize, int blockSizeLimit,
                                                          unsigned int flags)
{
    if (blockSizeToDynamicSMemSize && minGridSize && blockSize && blockSizeLimit >= 0)
        return search_block_size(minGridSize, blockSize, func, blockSizeToDynamicSMemSize, blockSizeLimit, flags);
    return remote_cuOccupancyMaxPotentialBlockSizeWithFlags(minGridSize, blockSize, func, NULL, dynamicSMemSize,
                                                            blockSizeLimit, flags);
}

/* The cache's key is a hash of the request's bytes, so padding and the unused parts of attributes are zeroed first. */
static CUresult ask_about_clusters(int *answer, CUfunction function, const CUlaunchConfig *config,
                                   CUresult (*ask)(int *, CUfunction, const CUlaunchConfig *))
{
    if (!config || config->numAttrs > MOST_ATTRIBUTES || (config->numAttrs && !config->attrs))
        return CUDA_ERROR_INVALID_VALUE;
    CUlaunchAttribute attributes[MOST_ATTRIBUTES];
    CUlaunchConfig clean;
    memset(attributes, 0, config->numAttrs * sizeof *attributes);
    memset(&clean, 0, sizeof clean);
    memcpy(&clean, config, offsetof(CUlaunchConfig, sharedMemBytes) + sizeof clean.sharedMemBytes);
    clean.hStream = config->hStream;
    clean.attrs = config->numAttrs ? attributes : NULL;
    clean.numAttrs = config->numAttrs;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        attributes[i].id = config->attrs[i].id;
        memcpy(&attributes[i].value, &config->attrs[i].value, launch_attribute_size(attributes[i].id));
    }
    return ask(answer, function, &clean);
}

CUresult client_cuOccupancyMaxPotentialClusterSize(int *clusterSize, CUfunction func, const CUlaunchConfig *config)
{
    return ask_about_clusters(clusterSize, func, config, remote_cuOccupancyMaxPotentialClusterSize);
}

CUresult client_cuOccupancyMaxActiveClusters(int *numClusters, CUfunction func, const CUlaunchConfig *config)
{
    return ask_about_clusters(numClusters, func, config, remote_cuOccupancyMaxActiveClusters);
}

CUresult client_cuOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, CUfunction func, int blockSize,
                                                            size_t dynamicSMemSize)
{
    return client_cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(numBlocks, func, blockSize, dynamicSMemSize, 0);
}

CUresult client_cuOccupancyMaxPotentialBlockSize(int *minGridSize, int *blockSize, CUfunction func,
                                                 CUoccupancyB2DSize blockSizeToDynamicSMemSize, size_t dynamicSMemSize,
                                                 int blockSizeLimit)
{
    return client_cuOccupancyMaxPotentialBlockSizeWithFlags(minGridSize, blockSize, func, blockSizeToDynamicSMemSize,
                                                            dynamicSMemSize, blockSizeLimit, 0);
}
