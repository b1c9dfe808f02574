/* Host functions and user objects. work/callback.c runs them. */
#include "client/work/callback.h"
#include "client/state/context.h"
#include "client/state/object.h"
#include "generated/client.h"

CUresult client_cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    const struct stream *stream = stream_find(hStream);
    if (!fn)
        return CUDA_ERROR_INVALID_VALUE;
    if (!stream || !stream->capture)
        return callback_launch((struct callback){fn, userData, hStream, CALLBACK_ONCE}, MODE_BY_CLASS);
    uint64_t token = callback_for_node(fn, userData);
    return token ? remote_ydLaunchHost(hStream, token, 0) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult client_cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void *userData, unsigned int flags)
{
    const struct stream *stream = stream_find(hStream);
    if (!callback || flags)
        return CUDA_ERROR_INVALID_VALUE;
    return callback_launch((struct callback){callback, userData, hStream, CALLBACK_WITH_STATUS},
                           stream && stream->capture ? MODE_WAIT : MODE_BY_CLASS);
}

CUresult client_cuUserObjectCreate(CUuserObject *object_out, void *ptr, CUhostFn destroy, unsigned int initialRefcount,
                                   unsigned int flags)
{
    uint64_t token = destroy ? callback_create((struct callback){destroy, ptr, NULL, CALLBACK_DESTRUCTOR}) : 0;
    if (!token)
        return destroy ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    CUresult result = remote_ydCreateUserObject(object_out, token, initialRefcount, flags);
    if (result)
        object_destroy((void *)token);
    return result;
}

/* The mode only says whether the driver's thread spins or sleeps before it calls the function. The client's callback
 * thread always polls first and then sleeps, so the mode is checked and otherwise ignored. */
CUresult client_cuLaunchHostFunc_v2(CUstream hStream, CUhostFn fn, void *userData, unsigned int syncMode)
{
    return syncMode > CU_HOST_TASK_SPINWAIT ? CUDA_ERROR_INVALID_VALUE : client_cuLaunchHostFunc(hStream, fn, userData);
}
