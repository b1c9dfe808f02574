#include "worker/transfer/transfer.h"

#include "worker/core/outbox.h"
#include "worker/transfer/direct_blocks.h"
#include "worker/transfer/inline_copy.h"
#include "worker/transfer/ring.h"

/* ring_cancel waits for the blocks that have been taken, and those of a direct copy could wait for the peer for ever.
 */
void transfer_cancel(CUcontext context, CUresult cause)
{
    for (uint64_t copy; (copy = ring_forget_direct_copy(context));) {
        outbox_put(MESSAGE_COPY_FAILED, copy, cause, NULL, 0);
        outbox_flush();
        direct_blocks_abandon(copy);
    }
    ring_cancel(context);
    inline_copy_cancel(context);
}

void transfer_drop_context(CUcontext context)
{
    ring_drop_context(context);
    inline_copy_drop_context(context);
}
