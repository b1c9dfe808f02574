#include "client/memory/ceiling.h"

#include "base/log.h"
#include "client/state/session.h"
#include "generated/remote.h"

static void refund_before(struct span span, const struct remote *end)
{
    for (struct remote *remote = session.remotes; remote != end; remote = remote->next)
        if (remote->pinned_is_limited)
            (void)remote_ydRefundPinned_with(OPTIONS(.server = remote), span.start);
}

CUresult ceiling_charge(struct span span)
{
    static atomic_flag said;
    FOR_EACH_REMOTE (remote) {
        CUresult result = remote->pinned_is_limited
                              ? remote_ydChargePinned_with(OPTIONS(.server = remote), span.start, span.size)
                              : CUDA_SUCCESS;
        if (!result)
            continue;
        if (result == CUDA_ERROR_OUT_OF_MEMORY && !atomic_flag_test_and_set(&said))
            log_warn("the lease on %s has no room for another %zu bytes of pinned memory. Reserve more with --memory, "
                     "or ask the operator to raise the tenant's pinned-memory.",
                     link_server_name(remote->link), (size_t)span.size);
        refund_before(span, remote);
        return result;
    }
    return CUDA_SUCCESS;
}

void ceiling_refund(struct span span)
{
    refund_before(span, NULL);
}
