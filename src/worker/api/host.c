/* The parts of the client's host memory that the device may access. The worker maps them at the same addresses. */
#include "base/log.h"
#include "generated/worker.h"
#include "link/shared_pinned.h"
#include "worker/core/commands.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/space.h"
#include "worker/limits/pinned.h"
#include "worker/sync/side_lane.h"
#include "worker/transfer/coherence.h"

#include <pthread.h>
#include <stdlib.h>

struct region {
    struct span span;
    enum yd_mirror_kind kind;
    CUcontext context;
    bool registered;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spans regions;

static CUresult check_managed(uint64_t address)
{
    unsigned managed = 0;
    CUresult result = driver.cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
    return result || managed ? result : CUDA_ERROR_INVALID_VALUE;
}

static CUresult map_region(const struct region *region)
{
    if (region->kind == YD_MIRROR_MANAGED)
        return check_managed(region->span.start);
    if (region->kind == YD_MIRROR_SHARED)
        return shared_pinned_map(commands_lane(), address_pages(region->span)) ? CUDA_SUCCESS
                                                                               : CUDA_ERROR_OUT_OF_MEMORY;
    if (space_claim(region->span))
        return CUDA_SUCCESS;
    log_warn("a client's memory at %#lx cannot be mirrored: its worker uses those addresses.", region->span.start);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult open_region(struct region *region)
{
    CUresult result = CUDA_SUCCESS;
    if (region->kind == YD_MIRROR_PINNED || region->kind == YD_MIRROR_SHARED) {
        CUcontext before = context_enter(region->context);
        result = driver.cuMemHostRegister_v2((void *)region->span.start, region->span.size,
                                             CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
        context_enter(before);
        region->registered = !result;
    }
    if (result || region->kind == YD_MIRROR_SHARED)
        return result;
    return coherence_add(region->span) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static void close_region(const struct region *region)
{
    coherence_remove(region->span.start);
    if (region->registered) {
        CUcontext before = context_enter(region->context);
        driver.cuMemHostUnregister((void *)region->span.start);
        context_enter(before);
    }
    /* Two pinned allocations never share a page, so all of this one's pages can go. Other regions may share their first
     * and last. */
    bool pinned = region->span.start - ADDRESS_PINNED_ZONE.start < ADDRESS_PINNED_ZONE.size;
    if (region->kind == YD_MIRROR_SHARED)
        shared_pinned_unmap(address_pages(region->span));
    else if (region->kind != YD_MIRROR_MANAGED)
        address_close(pinned ? address_pages(region->span) : region->span);
}

/* Managed memory is charged to its device. */
static struct span charged_span(const struct region *region)
{
    return (struct span){region->span.start, region->kind == YD_MIRROR_MANAGED ? 0 : region->span.size};
}

static void destroy_region(struct region *region)
{
    pinned_release(charged_span(region));
    free(region);
}

/* This call has the flag `blocks`, so completion_sweep runs before its reply. That sends the client the present bytes
 * of managed memory. */
CUresult worker_ydMirror(struct job *job, CUcontext context, uint64_t address, size_t size, unsigned kind)
{
    if (!address || !size || address + size < address || kind > YD_MIRROR_SHARED)
        return CUDA_ERROR_INVALID_VALUE;
    struct region *region = malloc(sizeof *region);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *region = (struct region){{address, size}, kind, context, false};
    if (!pinned_acquire(charged_span(region))) {
        log_info("a client may not have another %zu bytes of its memory on the server: its lease is full.", size);
        free(region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_mutex_lock(&lock);
    bool listed = spans_add(&regions, &region->span);
    CUresult result = listed ? map_region(region) : CUDA_ERROR_INVALID_VALUE;
    if (!result && (result = open_region(region)))
        close_region(region);
    if (result && listed)
        spans_remove(&regions, &region->span);
    pthread_mutex_unlock(&lock);
    if (result)
        destroy_region(region);
    return result;
}

CUresult worker_ydUnmirror(struct job *job, uint64_t address)
{
    pthread_mutex_lock(&lock);
    struct region *region = spans_find(&regions, address, 1);
    if (region) {
        spans_remove(&regions, &region->span);
        close_region(region);
    }
    pthread_mutex_unlock(&lock);
    if (region)
        destroy_region(region);
    return CUDA_SUCCESS;
}

CUresult worker_ydAwaitUpdates(struct job *job, uint64_t count)
{
    side_lane_await_updates(count);
    return CUDA_SUCCESS;
}

CUresult worker_ydChargePinned(struct job *job, uint64_t address, size_t size)
{
    return pinned_charge((struct span){address, size});
}

CUresult worker_ydRefundPinned(struct job *job, uint64_t address)
{
    pinned_refund(address);
    return CUDA_SUCCESS;
}
