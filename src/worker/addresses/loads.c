#include "worker/addresses/loads.h"

#include "worker/code/image.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards each library's list of contexts */

/* Whether the call names a library, itself or by a kernel, that has not been loaded into the call's context. It counts
 * as loaded from now on. */
static bool note_first_load(const struct job *job)
{
    const struct object *named = job->function ? job->function : job->origin.subject,
                        *context = object_find(job->frame.subject, KIND_CONTEXT);
    const struct object *library = object_kind(named) == KIND_KERNEL ? named->owner : named;
    if (job->refusal || !context || object_kind(library) != KIND_LIBRARY || !library->attachment)
        return false;
    struct buffer *contexts = &((struct loaded_code *)library->attachment)->contexts;
    const uint64_t serial = context->serial;
    pthread_mutex_lock(&lock);
    size_t left = contexts->size / sizeof serial;
    while (left && ((const uint64_t *)contexts->bytes)[left - 1] != serial)
        left--;
    if (!left)
        buffer_append(contexts, &serial, sizeof serial);
    pthread_mutex_unlock(&lock);
    return !left;
}

bool loads_need_plugs(const struct job *job)
{
    switch (job->frame.type) {
    case OP_ydLoadKernel:
    case OP_cuKernelGetFunction:
    case OP_cuLibraryGetModule:
    case OP_cuLibraryGetGlobal:
    case OP_cuLibraryGetUnifiedFunction:
        return note_first_load(job);
    default:
        return job->frame.type == OP_ydLoadModule || job->frame.type == OP_cuCtxCreate_v4;
    }
}

/* Loading may wait for running kernels. So a call that the driver can answer without it is left alone. */
bool loads_kernel_first(const struct job *job)
{
    switch (job->frame.type) {
    case OP_ydLoadKernel:
    case OP_ydDescribeFunction:
    case OP_ydMeetFunction:
    case OP_cuKernelGetLibrary:
    case OP_cuKernelSetAttribute:
    case OP_cuKernelSetCacheConfig:
        return false;
    default:
        return object_kind(job->function) == KIND_KERNEL && job->origin.context && !job->refusal &&
               job->function->used_in != job->origin.context && !(job->request.call->flags & CALL_BLOCKS);
    }
}
