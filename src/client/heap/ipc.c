/* Legacy IPC handles. The driver has none for virtual memory, so for an allocation in an arena the client makes its
 * own, which names an export of the allocation's chunk. As with the driver's, a handle of a small allocation lets the
 * other process reach its neighbours in the same 2 MiB. */

#include "client/heap/heap.h"
#include "client/memory/early.h"
#include "client/work/allocation.h"
#include "generated/client.h"
#include "wire/address.h"

struct handle {
    char magic[8]; /* the driver's handles are sealed, and so look like noise */
    yd_export_ref ref;
    uint64_t offset, size;
    uint64_t buffer_id; /* tells apart allocations that have had the same place */
};

_Static_assert(sizeof(struct handle) == sizeof(CUipcMemHandle), "it must fill the program's handle");

static const char MAGIC[8] = "ydarena";

/* Held while a handle is opened or closed, so that a context maps each allocation once. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

CUresult client_cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    struct range range;
    CUresult result = early_before_sharing();
    if (result || !pHandle || context_check() || !range_find(dptr, 1, &range) || !range.chunk ||
        range.kind != RANGE_PLAIN)
        return result ? result : remote_cuIpcGetMemHandle(pHandle, dptr);
    struct handle handle = {
        .offset = range.span.start - range.chunk->span.start, .size = range.span.size, .buffer_id = range.buffer_id};
    memcpy(handle.magic, MAGIC, sizeof MAGIC);
    if (!(result = heap_export(&range, &handle.ref)))
        memcpy(pHandle, &handle, sizeof handle);
    return result;
}

static bool was_opened_with(const struct range *range, const void *argument)
{
    const struct handle *handle = argument;
    return range->opened && range->context == this_thread.current && range->span.size == handle->size &&
           range->span.start - range->chunk->span.start == handle->offset &&
           memcmp(&range->chunk->ref, &handle->ref, sizeof handle->ref) == 0;
}

static void count_open(struct range *range)
{
    range->opened++;
}

static void count_close(struct range *range)
{
    range->opened--;
}

static CUresult open_own(CUdeviceptr *address, const struct handle *handle, unsigned flags)
{
    CUresult result = context_check();
    if (result || !address || flags > CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || handle->offset >= YD_GRANULE ||
        !handle->size || handle->size > ADDRESS_UNIT)
        return result ? result : CUDA_ERROR_INVALID_VALUE;
    struct range range;
    pthread_mutex_lock(&lock);
    if (range_search(was_opened_with, handle, UINT64_MAX, &range)) {
        range_update(range.span, count_open);
    } else {
        range = allocation_range(RANGE_FOREIGN, (struct span){handle->offset, handle->size});
        range.opened = 1;
        result = heap_import(&range, &handle->ref);
    }
    pthread_mutex_unlock(&lock);
    if (!result)
        *address = range.span.start;
    return result;
}

CUresult client_cuIpcOpenMemHandle_v2(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    struct span span;
    struct handle own;
    memcpy(&own, &handle, sizeof own);
    CUresult result = early_before_sharing();
    if (!result && memcmp(own.magic, MAGIC, sizeof MAGIC) == 0)
        return open_own(pdptr, &own, Flags);
    if (!result)
        result = remote_cuIpcOpenMemHandle_v2(pdptr, handle, Flags);
    if (result ||
        remote_cuMemGetAddressRange_v2_with(OPTIONS(.internal = true), (CUdeviceptr *)&span.start, &span.size, *pdptr))
        return result;
    return allocation_note(RANGE_FOREIGN, (CUdeviceptr *)&span.start, span.size, result);
}

static CUresult close_own(const struct range *found)
{
    CUresult result = allocation_await_users(found);
    if (result)
        return result;
    struct range range;
    pthread_mutex_lock(&lock);
    range_update(found->span, count_close);
    bool known = range_find(found->span.start, 1, &range);
    if (known && !range.opened && range_take(range.span.start, 1 << RANGE_FOREIGN, &range))
        heap_free(&range, NULL);
    pthread_mutex_unlock(&lock);
    return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult client_cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    struct range range;
    if (!range_find(dptr, 1, &range) || !range.opened)
        return allocation_give_back(dptr, 1 << RANGE_FOREIGN, remote_cuIpcCloseMemHandle);
    return !context_check() && range.span.start == dptr ? close_own(&range) : remote_cuIpcCloseMemHandle(dptr);
}
