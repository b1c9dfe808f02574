/* The calls that join this worker to another: for copies between servers, and for NCCL. */
#include "generated/worker.h"
#include "wire/box.h"
#include "worker/network/connection.h"
#include "worker/network/network_lane.h"
#include "worker/transfer/bulk_copy.h"
#include "worker/transfer/direct_lanes.h"

#include <errno.h>
#include <stdio.h>

static_assert(YD_PROBLEM_SIZE == sizeof(struct direct_outcome), "the reply is an outcome");

/* ---- Copies */

CUresult worker_ydJoinPeer(struct job *job, unsigned peer, const void *invitation, size_t size, char *problem)
{
    if (peer >= LINK_MAX_SERVERS || !invitation || size != sizeof(struct direct_invitation) || !problem)
        return CUDA_ERROR_INVALID_VALUE;
    direct_lanes_join(peer, invitation, (struct direct_outcome *)problem);
    return CUDA_SUCCESS;
}

static CUresult copy_with_peer(struct job *job, const yd_box *box, uint64_t copy, unsigned peer, bool is_target,
                               CUstream stream)
{
    if (!box_is_valid(box, SIZE_MAX) || !copy || peer >= LINK_MAX_SERVERS)
        return CUDA_ERROR_INVALID_VALUE;
    direct_lanes_start();
    return bulk_copy_direct(job, box, copy, peer, is_target, stream);
}

CUresult worker_ydCopyToPeer(struct job *job, const yd_box *box, uint64_t copy, unsigned peer, CUstream stream)
{
    return copy_with_peer(job, box, copy, peer, false, stream);
}

CUresult worker_ydCopyFromPeer(struct job *job, const yd_box *box, uint64_t copy, unsigned peer, CUstream stream)
{
    return copy_with_peer(job, box, copy, peer, true, stream);
}

/* ---- NCCL's connections. host.c attaches memory to them. */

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
