#include "worker/limits/pool_quota.h"

#include "account/account.h"
#include "base/saturate.h"
#include "worker/core/context.h"
#include "worker/core/device.h"
#include "worker/core/driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

struct reserve {
    CUmemoryPool pool; /* null for the graphs of the device */
    CUdevice device;
    uint64_t charged;
    bool destroyed; /* while it had allocations, whose size can no longer be asked */
    SLIST_ENTRY(reserve) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, reserve) reserves;
static atomic_bool any_reserve, any_graph;
static CUstreamCaptureMode callers_mode;

/* Takes the lock and relaxes the thread's capture mode. In the client's mode, a query of a pool would invalidate its
 * capture. */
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

/* Sets the charge to what is reserved now. Returns false if that takes the lease beyond its limit. */
static bool update_locked(struct reserve *reserve)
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

void pool_quota_update(void)
{
    if (!any_reserve)
        return;
    enter();
    for (struct reserve *reserve = SLIST_FIRST(&reserves); reserve; reserve = SLIST_NEXT(reserve, link))
        update_locked(reserve);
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
        update_locked(reserve);
        any |= reserve->charged < before;
    }
    return any;
}

bool pool_quota_reclaim(void)
{
    enter();
    bool any = reclaim_locked();
    leave();
    return any;
}

/* ---- Pools */

void pool_quota_add(CUmemoryPool pool, unsigned device)
{
    enter();
    obtain_locked(pool, device);
    leave();
}

CUresult pool_quota_destroy(CUmemoryPool pool)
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
    driver_probing = true;
    for (CUdevice device = 0; !reserve && !driver.cuDeviceGetDefaultMemPool(&own, device); device++)
        if (own == pool)
            reserve = obtain_locked(pool, device);
    driver_probing = false;
    return reserve ? reserve : obtain_locked(pool, ACCOUNT_HOST);
}

static bool make_room_locked(struct reserve *reserve, uint64_t size)
{
    update_locked(reserve);
    uint64_t spare = reserve->charged - measure(reserve, true);
    if (size > spare && !account_charge(reserve->device, size - spare))
        return false;
    reserve->charged += saturating_sub(size, spare);
    return true;
}

CUresult pool_quota_charge(size_t size, CUmemoryPool pool, CUcontext context, CUstream stream)
{
    CUdevice device = context_device(context);
    CUstreamCaptureStatus status;
    if (device < 0 || driver.cuStreamIsCapturing(stream, &status))
        return CUDA_SUCCESS; /* the driver refuses it */
    if (status != CU_STREAM_CAPTURE_STATUS_NONE)
        return pool_quota_note_node(device, size);
    enter();
    bool room = !pool && driver.cuDeviceGetMemPool(&pool, device);
    struct reserve *reserve = room ? NULL : reserve_of_locked(pool);
    if (reserve)
        room = make_room_locked(reserve, size) || (reclaim_locked() && make_room_locked(reserve, size));
    leave();
    return room ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* ---- Graphs */

CUresult pool_quota_note_node(CUdevice device, size_t size)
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

bool pool_quota_has_graphs(void)
{
    return any_graph;
}

bool pool_quota_check_graphs(void)
{
    bool within = true;
    enter();
    for (struct reserve *reserve = SLIST_FIRST(&reserves); reserve; reserve = SLIST_NEXT(reserve, link))
        if (!reserve->pool)
            within &= update_locked(reserve) && account_is_within(reserve->device);
    if (!within)
        reclaim_locked();
    leave();
    return within;
}
