/* Callbacks for the driver's log. This device explains its errors on standard error, so its log is always empty, and a
 * callback only needs a handle. */
#include "cpu/core/driver.h"
#include "cpu/core/pointers.h"

#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pointers handles;

CUresult cuLogsRegisterCallback(CUlogsCallback callback, void *data, CUlogsCallbackHandle *out)
{
    (void)data;
    REQUIRE(callback);
    void *handle = malloc(1);
    pthread_mutex_lock(&lock);
    CUresult result = handle ? pointers_append(&handles, handle) : CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_unlock(&lock);
    if (result)
        free(handle);
    else if (out)
        *out = handle;
    return result;
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle handle)
{
    pthread_mutex_lock(&lock);
    bool known = pointers_contain(&handles, handle);
    pointers_remove(&handles, handle);
    pthread_mutex_unlock(&lock);
    REQUIRE(known);
    free(handle);
    return CUDA_SUCCESS;
}
