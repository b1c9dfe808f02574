#include "client/work/storage.h"

#include "client/state/session.h"
#include "client/state/thread.h"

#include <pthread.h>
#include <stdlib.h>

struct stored {
    struct stored *next;
    CUcontext context;
    void *key, *value;
    void (*drop)(CUcontext context, void *key, void *value);
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static struct stored *storage;

static CUcontext or_current(CUcontext context)
{
    return context && context != (CUcontext)-1 ? context : this_thread.current;
}

static struct stored **find_locked(CUcontext context, const void *key, bool any)
{
    struct stored **slot = &storage;
    while (*slot && ((*slot)->context != context || !(any || (*slot)->key == key)))
        slot = &(*slot)->next;
    return slot;
}

static struct stored *unlink_stored(CUcontext context, const void *key, bool any)
{
    pthread_mutex_lock(&lock);
    struct stored **slot = find_locked(context, key, any), *stored = *slot;
    if (stored)
        *slot = stored->next;
    pthread_mutex_unlock(&lock);
    return stored;
}

CUresult storage_delete(CUcontext context, void *key)
{
    if (!(context = or_current(context)))
        return CUDA_ERROR_INVALID_CONTEXT;
    free(unlink_stored(context, key, false));
    return CUDA_SUCCESS;
}

CUresult storage_put(CUcontext context, void *key, void *value, void (*drop)(CUcontext, void *, void *))
{
    CUresult result = storage_delete(context, key);
    struct stored *stored = result ? NULL : malloc(sizeof *stored);
    if (!stored)
        return result ? result : CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    *stored = (struct stored){storage, or_current(context), key, value, drop};
    storage = stored;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult storage_get(void **value, CUcontext context, void *key)
{
    if (!session_ready)
        return session_refusal();
    if (!(context = or_current(context)))
        return CUDA_ERROR_INVALID_CONTEXT;
    pthread_mutex_lock(&lock);
    const struct stored *stored = *find_locked(context, key, false);
    if (stored)
        *value = stored->value;
    pthread_mutex_unlock(&lock);
    return stored ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

void storage_drop_context(CUcontext context)
{
    for (struct stored *stored; (stored = unlink_stored(context, NULL, true)); free(stored))
        if (stored->drop)
            stored->drop(context, stored->key, stored->value);
}
