#include "worker/memory/taps.h"

#include "account/spill.h"
#include "worker/core/driver.h"
#include "worker/memory/graph_ranges.h"
#include "worker/memory/heat.h"

static struct driver untapped;

static void name(CUdeviceptr address, size_t size)
{
    if (heat_listens && size)
        heat_name((struct span){address, size});
}

/* ---- Copies */

static CUresult tap_cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream)
{
    name(target, size);
    name(source, size);
    return untapped.cuMemcpyAsync(target, source, size, stream);
}

static CUresult tap_cuMemcpyDtoDAsync_v2(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream stream)
{
    name(target, size);
    name(source, size);
    return untapped.cuMemcpyDtoDAsync_v2(target, source, size, stream);
}

static CUresult tap_cuMemcpyHtoDAsync_v2(CUdeviceptr target, const void *source, size_t size, CUstream stream)
{
    name(target, size);
    return untapped.cuMemcpyHtoDAsync_v2(target, source, size, stream);
}

static CUresult tap_cuMemcpyDtoHAsync_v2(void *target, CUdeviceptr source, size_t size, CUstream stream)
{
    name(source, size);
    return untapped.cuMemcpyDtoHAsync_v2(target, source, size, stream);
}

static CUresult tap_cuMemcpy3DAsync_v2(const CUDA_MEMCPY3D *copy, CUstream stream)
{
    struct span ranges[2] = {0};
    if (copy)
        graph_ranges_of_copy(copy, ranges);
    for (int i = 0; i < 2; i++)
        name(ranges[i].start, ranges[i].size);
    return untapped.cuMemcpy3DAsync_v2(copy, stream);
}

/* ---- Graphs */

static CUresult tap_cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    CUresult result = untapped.cuGraphInstantiateWithFlags(exec, graph, flags);
    if (!result)
        graph_ranges_read(*exec, graph);
    return result;
}

static CUresult tap_cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph,
                                                 CUDA_GRAPH_INSTANTIATE_PARAMS *params)
{
    CUresult result = untapped.cuGraphInstantiateWithParams(exec, graph, params);
    if (!result)
        graph_ranges_read(*exec, graph);
    return result;
}

static CUresult tap_cuGraphExecUpdate_v2(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info)
{
    CUresult result = untapped.cuGraphExecUpdate_v2(exec, graph, info);
    if (!result)
        graph_ranges_read(exec, graph);
    return result;
}

static CUresult tap_cuGraphExecDestroy(CUgraphExec exec)
{
    graph_ranges_forget(exec);
    return untapped.cuGraphExecDestroy(exec);
}

static CUresult tap_cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
    if (heat_listens)
        graph_ranges_name(exec);
    return untapped.cuGraphLaunch(exec, stream);
}

/* Every driver that a worker accepts has all of these, so DRIVER_HAS is never asked about one. */
void taps_install(void)
{
    if (!account_own_block() || untapped.cuGraphLaunch)
        return;
    untapped = driver;
    driver.cuMemcpyAsync = tap_cuMemcpyAsync;
    driver.cuMemcpyDtoDAsync_v2 = tap_cuMemcpyDtoDAsync_v2;
    driver.cuMemcpyHtoDAsync_v2 = tap_cuMemcpyHtoDAsync_v2;
    driver.cuMemcpyDtoHAsync_v2 = tap_cuMemcpyDtoHAsync_v2;
    driver.cuMemcpy3DAsync_v2 = tap_cuMemcpy3DAsync_v2;
    driver.cuGraphInstantiateWithFlags = tap_cuGraphInstantiateWithFlags;
    driver.cuGraphInstantiateWithParams = tap_cuGraphInstantiateWithParams;
    driver.cuGraphExecUpdate_v2 = tap_cuGraphExecUpdate_v2;
    driver.cuGraphExecDestroy = tap_cuGraphExecDestroy;
    driver.cuGraphLaunch = tap_cuGraphLaunch;
}
