/* Host functions and the destructors of user objects, which both run in the client. */
#include "worker/sync/callback.h"
#include "generated/worker.h"
#include "worker/core/outbox.h"

CUresult worker_ydLaunchHost(struct job *job, CUstream stream, uint64_t token, unsigned flags)
{
    return callback_launch(job, stream, token, flags);
}

static void run_destructor(void *token)
{
    outbox_put(MESSAGE_CALLBACK, (uint64_t)token, 0, NULL, 0);
    outbox_flush();
}

CUresult worker_ydCreateUserObject(struct job *job, CUuserObject *object, uint64_t token, unsigned references,
                                   unsigned flags)
{
    return driver.cuUserObjectCreate(object, (void *)token, run_destructor, references, flags);
}
