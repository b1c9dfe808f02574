#include "worker/transfer/transfer.h"

#include "worker/transfer/bulk_copy.h"
#include "worker/transfer/inline_copy.h"

void transfer_cancel(CUcontext context)
{
    bulk_copy_cancel(context);
    inline_copy_cancel(context);
}

void transfer_drop_context(CUcontext context)
{
    bulk_copy_drop_context(context);
    inline_copy_drop_context(context);
}
