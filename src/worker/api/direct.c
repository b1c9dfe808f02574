/* Copies whose other end is on another server. */
#include "generated/worker.h"
#include "wire/box.h"
#include "worker/transfer/bulk_copy.h"
#include "worker/transfer/direct_lanes.h"

static_assert(YD_PROBLEM_SIZE == sizeof(struct direct_outcome), "the reply is an outcome");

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
