/* Whole graphs. */
#include "account/account.h"
#include "generated/worker.h"
#include "worker/core/job.h"
#include "worker/limits/pool_quota.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

CUresult worker_ydDescribeGraph(struct job *job, CUgraph graph, unsigned flags, const char **dot)
{
    int fd = dot ? memfd_create("graph", MFD_CLOEXEC) : -1;
    if (fd < 0)
        return dot ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_ERROR_INVALID_VALUE;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    CUresult result = driver.cuGraphDebugDotPrint(graph, path, flags);
    off_t size = lseek(fd, 0, SEEK_END);
    *dot = job->scratch = result || size < 0 ? NULL : calloc(size + 1, 1);
    if (!result && (!*dot || pread(fd, job->scratch, size, 0) != size))
        result = CUDA_ERROR_OPERATING_SYSTEM;
    close(fd);
    return result;
}

/* The memory of a graph's allocation nodes is taken when the graph is uploaded. */
static CUresult upload(CUgraphExec exec, CUstream stream)
{
    CUresult result = driver.cuGraphUpload(exec, stream);
    bool within = pool_quota_check_graphs();
    return result || within ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult worker_cuGraphUpload(struct job *job, CUgraphExec hGraphExec, CUstream hStream)
{
    return upload(hGraphExec, hStream);
}

/* A launch would upload the graph by itself. Under a memory limit that is done first, so that a graph which does not
 * fit never runs. */
CUresult worker_cuGraphLaunch(struct job *job, CUgraphExec hGraphExec, CUstream hStream)
{
    if (!pool_quota_has_graphs())
        return driver.cuGraphLaunch(hGraphExec, hStream);
    CUstreamCaptureStatus status;
    bool uploads = account_is_limited() && !driver.cuStreamIsCapturing(hStream, &status) && !status;
    if (uploads && upload(hGraphExec, hStream) == CUDA_ERROR_OUT_OF_MEMORY)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = driver.cuGraphLaunch(hGraphExec, hStream);
    pool_quota_update();
    return result;
}
