#include "worker/pool.h"

#include "account/account.h"
#include "worker/context.h"
#include "worker/device.h"
#include "worker/job.h"

#include <pthread.h>
#include <stdlib.h>

struct reserve {
    CUmemoryPool pool; /* null for the graphs of the device */
    CUdevice device;
    uint64_t charged;
    bool destroyed; /* with allocations left, which can no longer be followed */
    SLIST_ENTRY(reserve) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, reserve) reserves;
static atomic_bool any_reserve, any_graph;
static CUstreamCaptureMode callers_mode;

/* Under the client's capture mode, a question about a pool would spoil its capture. */
static void enter(void)
{
    pthread_mutex_lock(&lock);
    callers_mode = context_set_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
}

static void leave(void)
{
    context_set_capture_mode(callers_mode);
    pthread_mutex_unlock(&lock);
}

static struct reserve *find_locked(CUmemoryPool pool, CUdevice device)
{
    struct reserve *reserve = SLIST_FIRST(&reserves);
    while (reserve && (reserve->destroyed || reserve->pool != pool || (!pool && reserve->device != device)))
        reserve = SLIST_NEXT(reserve, link);
    return reserve;
}

static struct reserve *obtain_locked(CUmemoryPool pool, CUdevice device)
{
    struct reserve *reserve = find_locked(pool, device);
    if (!reserve && (reserve = malloc(sizeof *reserve))) {
        *reserve = (struct reserve){.pool = pool, .device = device};
        SLIST_INSERT_HEAD(&reserves, reserve, link);
        any_reserve = true;
        if (!pool)
            any_graph = true;
    }
    return reserve;
}

static uint64_t measure(const struct reserve *reserve, bool only_used)
{
    cuuint64_t bytes = reserve->charged;
    if (reserve->destroyed)
        return bytes;
    CUmemPool_attribute of_pool = only_used ? CU_MEMPOOL_ATTR_USED_MEM_CURRENT : CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
    if (reserve->pool)
        driver.cuMemPoolGetAttribute(reserve->pool, of_pool, &bytes);
    else
        driver.cuDeviceGetGraphMemAttribute(reserve->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    return bytes;
}

/* Returns false if the lease has had to go beyond its limit. */
static bool settle_locked(struct reserve *reserve)
{
    uint64_t now = measure(reserve, false), before = reserve->charged;
    bool within = now <= before || account_charge(reserve->device, now - before);
    if (now < before)
        account_refund(reserve->device, before - now);
    else if (!within)
        account_overdraw(reserve->device, now - before);
    reserve->charged = now;
    return within;
}

void pool_settle(void)
{
    if (!any_reserve)
        return;
    enter();
    for (struct reserve *reserve = SLIST_FIRST(&reserves); reserve; reserve = SLIST_NEXT(reserve, link))
        settle_locked(reserve);
    leave();
}

static bool reclaim_locked(void)
{
    bool any = false;
    for (struct reserve *reserve = SLIST_FIRST(&reserves); reserve; reserve = SLIST_NEXT(reserve, link)) {
        uint64_t before = reserve->charged;
        if (!reserve->pool)
            driver.cuDeviceGraphMemTrim(reserve->device);
        else if (!reserve->destroyed)
            driver.cuMemPoolTrimTo(reserve->pool, 0);
        settle_locked(reserve);
        any |= reserve->charged < before;
    }
    return any;
}

bool pool_reclaim(void)
{
    enter();
    bool any = reclaim_locked();
    leave();
    return any;
}

/* ---- Pools */

CUresult worker_cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    CUresult result = driver.cuMemPoolCreate(pool, poolProps);
    if (result)
        return result;
    enter();
    const CUmemLocation *location = &poolProps->location;
    obtain_locked(*pool, location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : ACCOUNT_HOST);
    leave();
    return CUDA_SUCCESS;
}

CUresult worker_cuMemPoolDestroy(CUmemoryPool pool)
{
    enter();
    struct reserve *reserve = pool ? find_locked(pool, 0) : NULL;
    uint64_t used = reserve ? measure(reserve, true) : 0;
    context_set_capture_mode(callers_mode);
    CUresult result = driver.cuMemPoolDestroy(pool);
    if (!result && reserve) {
        account_refund(reserve->device, reserve->charged - used);
        reserve->charged = used;
        reserve->destroyed = true;
    }
    if (!result && reserve && !used) {
        SLIST_REMOVE(&reserves, reserve, reserve, link);
        free(reserve);
    }
    leave();
    return result;
}

/* A pool that was not created here is a device's default one, or else the host's. */
static struct reserve *reserve_of_locked(CUmemoryPool pool)
{
    struct reserve *reserve = find_locked(pool, 0);
    CUmemoryPool own;
    for (CUdevice device = 0; !reserve && !driver.cuDeviceGetDefaultMemPool(&own, device); device++)
        if (own == pool)
            reserve = obtain_locked(pool, device);
    return reserve ? reserve : obtain_locked(pool, ACCOUNT_HOST);
}

static bool make_room_locked(struct reserve *reserve, uint64_t size)
{
    settle_locked(reserve);
    uint64_t spare = reserve->charged - measure(reserve, true);
    if (size > spare && !account_charge(reserve->device, size - spare))
        return false;
    reserve->charged += size > spare ? size - spare : 0;
    return true;
}

/* Without a pool, the device's own is meant. What is captured is only a node, and takes no memory yet. */
static CUresult make_room(size_t size, CUmemoryPool pool, CUstream stream)
{
    CUdevice device = context_device(context_of_stream(stream));
    CUstreamCaptureStatus status;
    if (device < 0 || driver.cuStreamIsCapturing(stream, &status))
        return CUDA_SUCCESS; /* the driver refuses it */
    if (status != CU_STREAM_CAPTURE_STATUS_NONE)
        return pool_note_node(device, size);
    enter();
    bool room = !pool && driver.cuDeviceGetMemPool(&pool, device);
    struct reserve *reserve = room ? NULL : reserve_of_locked(pool);
    if (reserve)
        room = make_room_locked(reserve, size) || (reclaim_locked() && make_room_locked(reserve, size));
    leave();
    return room ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult settled(CUresult result)
{
    pool_settle();
    return result;
}

CUresult worker_cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool, CUstream hStream)
{
    CUresult result = pool ? make_room(bytesize, pool, hStream) : CUDA_SUCCESS;
    return result ? result : settled(driver.cuMemAllocFromPoolAsync(dptr, bytesize, pool, hStream));
}

CUresult worker_cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    CUresult result = make_room(bytesize, NULL, hStream);
    return result ? result : settled(driver.cuMemAllocAsync(dptr, bytesize, hStream));
}

/* ---- Graphs. Their memory is taken when they are uploaded, which a launch does if need be. */

CUresult pool_note_node(CUdevice device, size_t size)
{
    if ((unsigned)device >= DEVICE_LIMIT)
        return CUDA_SUCCESS; /* the driver refuses it */
    uint64_t total = UINT64_MAX;
    account_adjust_memory(device, &(uint64_t){0}, &total);
    enter();
    bool noted = size <= total && obtain_locked(NULL, device);
    leave();
    return noted ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult worker_cuGraphUpload(CUgraphExec hGraphExec, CUstream hStream)
{
    CUresult result = driver.cuGraphUpload(hGraphExec, hStream);
    bool within = true;
    enter();
    for (struct reserve *reserve = SLIST_FIRST(&reserves); reserve; reserve = SLIST_NEXT(reserve, link))
        if (!reserve->pool)
            within &= settle_locked(reserve) && account_is_within(reserve->device);
    if (!within)
        reclaim_locked();
    leave();
    return result || within ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult worker_cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    if (!any_graph)
        return driver.cuGraphLaunch(hGraphExec, hStream);
    CUstreamCaptureStatus status;
    bool uploads = account_is_limited() && !driver.cuStreamIsCapturing(hStream, &status) && !status;
    if (uploads && worker_cuGraphUpload(hGraphExec, hStream) == CUDA_ERROR_OUT_OF_MEMORY)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return settled(driver.cuGraphLaunch(hGraphExec, hStream));
}
