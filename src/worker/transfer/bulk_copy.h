/* Large copies. A copy is cut into blocks that pass through a ring (see ring.h), and its device-side steps are queued
 * ahead, each waiting on a counter that the bulk lanes' threads advance. So the network and PCIe overlap, and the
 * dispatcher stays free. A long copy has more steps than a stream's queue holds, so it pauses its job after every few
 * blocks. */
#pragma once

#include "worker/core/job.h"

/* Queue a copy in the call's stream, or return JOB_PAUSED. If that fails, the client is told that the transfer is
 * cancelled. With `early`, the client's bytes may be fetched before the stream has reached the copy, on the terms of
 * `guess` if that is not null. */
CUresult bulk_copy_upload(struct job *job, const yd_box *box, uint64_t transfer, bool early, const yd_guess *guess,
                          CUstream stream);

/* An early upload of one block. */
CUresult bulk_copy_upload_piece(struct job *job, const yd_box *box, uint64_t transfer, CUstream stream);

/* If it is `streamed`, the stream does not wait for the client to confirm the blocks. */
CUresult bulk_copy_download(struct job *job, const yd_box *box, uint64_t transfer, bool streamed, CUstream stream);

/* Half of a copy between two workers. Both cut it into the same blocks, which direct_blocks.h moves. */
CUresult bulk_copy_direct(struct job *job, const yd_box *box, uint64_t copy, unsigned peer, bool is_target,
                          CUstream stream);
