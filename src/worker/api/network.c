/* NCCL's connections to other ranks' workers. api/host.c attaches memory to them. */
#include "generated/worker.h"
#include "worker/network/connection.h"
#include "worker/network/network_lane.h"

#include <errno.h>
#include <stdio.h>

static bool open_or_explain(uint32_t number, bool sends, char *problem)
{
    int error = connection_open(number, sends);
    if (error == -EMFILE)
        snprintf(problem, YD_PROBLEM_SIZE, "its worker has %d connections already. Lower NCCL_MAX_NCHANNELS",
                 NETWORK_MOST_CONNECTIONS);
    else
        snprintf(problem, YD_PROBLEM_SIZE, "%s", error ? strerror(-error) : "");
    return !error;
}

CUresult worker_ydListen(struct job *job, uint32_t connection, char *problem)
{
    if (!problem)
        return CUDA_ERROR_INVALID_VALUE;
    open_or_explain(connection, false, problem);
    return CUDA_SUCCESS;
}

CUresult worker_ydConnect(struct job *job, uint32_t connection, const void *invitation, size_t size, char *problem)
{
    if (!invitation || size != sizeof(struct direct_invitation) || !problem)
        return CUDA_ERROR_INVALID_VALUE;
    if (open_or_explain(connection, true, problem) &&
        !network_lane_join(connection, invitation, (struct direct_outcome *)problem))
        connection_close(connection);
    return CUDA_SUCCESS;
}

CUresult worker_ydDisconnect(struct job *job, uint32_t connection)
{
    connection_close(connection);
    return CUDA_SUCCESS;
}

CUresult worker_ydAwaitFlags(struct job *job, uint64_t count)
{
    network_lane_await_flags(count);
    return CUDA_SUCCESS;
}
