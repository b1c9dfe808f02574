/* The driver's log of errors. Its messages go to the client, which calls the program's callbacks with them. */
#include "generated/worker.h"
#include "worker/core/outbox.h"

/* The driver calls this within the call that has failed, so the message reaches the client before that call's reply. */
static void forward(void *unused, CUlogLevel level, char *message, size_t length)
{
    if (!driver_probing)
        outbox_put(MESSAGE_LOG, level, 0, message, length);
}

CUresult worker_ydForwardLogs(struct job *job)
{
    static CUlogsCallbackHandle handle;
    if (!DRIVER_HAS(cuLogsRegisterCallback))
        return CUDA_ERROR_NOT_SUPPORTED;
    return handle ? CUDA_SUCCESS : driver.cuLogsRegisterCallback(forward, NULL, &handle);
}
