#include "client/rpc/primary.h"

#include "client/state/device.h"
#include "generated/remote.h"

pthread_mutex_t context_lifetime_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

CUresult primary_retain(struct context *context)
{
    CUcontext handle = context->handle;
    pthread_mutex_lock(&context_lifetime_lock);
    CUresult result =
        context->active ? CUDA_SUCCESS
                        : remote_cuDevicePrimaryCtxRetain_with(OPTIONS(.handle_given = true), &handle, context->device);
    if (!result) {
        context->references++;
        context->active = true;
    }
    pthread_mutex_unlock(&context_lifetime_lock);
    return result;
}

CUresult primary_provide(const struct remote *remote)
{
    return device_context_on(remote) ? CUDA_SUCCESS : primary_retain(device_primary(device_first_on(remote)));
}
