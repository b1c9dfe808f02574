#include "worker/transfer/transfer.h"

#include "worker/transfer/inline_copy.h"
#include "worker/transfer/ring.h"

void transfer_cancel(CUcontext context)
{
    ring_cancel(context);
    inline_copy_cancel(context);
}

void transfer_drop_context(CUcontext context)
{
    ring_drop_context(context);
    inline_copy_drop_context(context);
}
