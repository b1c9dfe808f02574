/* Large copies. Each passes through a ring of pinned slots that serves one stream at a time. A copy is cut into blocks,
 * and all its device-side steps are queued at once, each waiting on a counter in pinned memory. The bulk lanes' threads
 * fill and empty the slots and advance the counters. So the network and PCIe overlap, the dispatcher stays free, and a
 * blocked driver does not stop the bytes. */
#pragma once

#include "wire/frame.h"
#include "worker/core/job.h"

/* Queue a copy in the call's stream. With `early`, the client's bytes may be fetched before the stream has reached the
 * copy. */
CUresult bulk_copy_upload(const struct job *job, const yd_box *box, uint64_t transfer, bool early, CUstream stream);
CUresult bulk_copy_download(const struct job *job, const yd_box *box, uint64_t transfer, CUstream stream);

/* See transfer_cancel and transfer_drop_context. */
void bulk_copy_cancel(CUcontext context);
void bulk_copy_drop_context(CUcontext context);

/* A block that a bulk lane's thread is moving. */
struct bulk_block {
    struct block_request request; /* the thread fills in `after` */
    bool ordered;                 /* the client must first have the inline downloads that precede it */
    uint8_t *bytes;
    struct ring *ring;
    uint32_t number;
};

/* Waits until a block is ready to move, and takes it. */
void bulk_copy_take(struct bulk_block *taken);

/* Takes a ready block that travels in the same direction as `present`, unless an idle lane could take it. Never
 * waits. */
bool bulk_copy_take_next(const struct bulk_block *present, struct bulk_block *next);

/* Reports that the block has moved, which lets its stream go on once all earlier blocks have too. */
void bulk_copy_return(const struct bulk_block *taken);
