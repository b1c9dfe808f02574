/* The parts of the client's host memory that the device may access. The worker maps them at the same addresses. */
#include "base/log.h"
#include "generated/worker.h"
#include "link/shared_pinned.h"
#include "worker/core/activity.h"
#include "worker/core/commands.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"
#include "worker/core/space.h"
#include "worker/limits/pinned.h"
#include "worker/limits/quota.h"
#include "worker/memory/arena.h"
#include "worker/mirror/access.h"
#include "worker/mirror/coherence.h"
#include "worker/network/connection.h"
#include "worker/sync/side_lane.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

enum { UNSHARE_PATIENCE_US = 2000000 };

struct region {
    struct span span;
    enum mirror_kind kind;
    CUcontext context;
    bool registered;
    bool on_device; /* it lies in the GPU's memory, so nothing is mapped or registered here */
};

/* Held while virtual memory is unmapped, or starts to be mirrored. Taken before `lock`. */
static pthread_mutex_t mapping_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spans regions;

static CUresult check_managed(uint64_t address)
{
    unsigned managed = 0;
    CUresult result = driver.cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
    return result || managed ? result : CUDA_ERROR_INVALID_VALUE;
}

static bool is_managed(const struct region *region)
{
    return region->kind == MIRROR_MANAGED || region->kind == MIRROR_PAGED;
}

/* Whether the driver has mapped it, and it has been charged as the driver's. */
static bool is_the_drivers(const struct region *region)
{
    return is_managed(region) || region->kind == MIRROR_MAPPED;
}

static bool is_compared(const struct region *region)
{
    return region->kind != MIRROR_SHARED && region->kind != MIRROR_DETACHED;
}

/* Two pinned allocations never share a page. Other regions may share their first and last. */
static struct span mapped_span(const struct region *region)
{
    return address_is_pinned(region->span) ? address_pinned_pages(region->span) : region->span;
}

static CUresult map_region(const struct region *region)
{
    if (is_the_drivers(region))
        return CUDA_SUCCESS;
    if (region->kind == MIRROR_SHARED)
        return shared_pinned_map(commands_lane(), mapped_span(region)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    if (space_claim(mapped_span(region)))
        return CUDA_SUCCESS;
    log_warn("a client's memory at %#lx cannot be mirrored: its worker uses those addresses.", region->span.start);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult register_region(struct region *region)
{
    if (is_the_drivers(region) || region->kind == MIRROR_PAGEABLE)
        return CUDA_SUCCESS;
    CUcontext before = context_enter(region->context);
    CUresult result = driver.cuMemHostRegister_v2((void *)region->span.start, region->span.size,
                                                  CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    context_enter(before);
    region->registered = !result;
    return result;
}

static void unregister_region(const struct region *region)
{
    CUcontext before = context_enter(region->context);
    driver.cuMemHostUnregister((void *)region->span.start);
    context_enter(before);
}

static void close_region(const struct region *region)
{
    coherence_remove(region->span.start);
    connections_drop_memory(region->span);
    if (region->registered)
        unregister_region(region);
    if (region->kind == MIRROR_SHARED)
        shared_pinned_unmap(mapped_span(region));
    else if (!is_the_drivers(region) && !region->on_device)
        address_close(mapped_span(region));
}

static bool has_its_slot(const struct region *region)
{
    struct span slot = address_slot(region->span);
    uint64_t end = span_end(&region->span);
    return address_is_pinned(slot) && !spans_find(&regions, end, span_end(&slot) - end);
}

static CUresult open_region(struct region *region)
{
    if (region->kind == MIRROR_SLOT && !has_its_slot(region))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = is_managed(region) ? check_managed(region->span.start) : CUDA_SUCCESS;
    if (result || (region->on_device = coherence_add_on_device(region->context, region->span, region->kind)) ||
        (result = map_region(region)))
        return result;
    result = register_region(region);
    if (!result && is_compared(region) && !coherence_add(region->span, region->kind))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (result)
        close_region(region);
    return result;
}

static struct span charged_span(const struct region *region)
{
    return (struct span){region->span.start, is_the_drivers(region) ? 0 : region->span.size};
}

static void destroy_region(struct region *region)
{
    pinned_release(charged_span(region));
    free(region);
}

/* Gives up shared memory that is to be mirrored instead. Its pages stay the client's. */
static CUresult stop_sharing(uint64_t address)
{
    pthread_mutex_lock(&lock);
    struct region *region = spans_find(&regions, address, 1);
    region = region && region->kind == MIRROR_SHARED ? region : NULL;
    bool idle = region && access_lock_if_idle(UNSHARE_PATIENCE_US);
    if (idle) {
        spans_remove(&regions, &region->span);
        connections_drop_memory(region->span);
        unregister_region(region);
        address_close(mapped_span(region));
        activity_unlock();
        destroy_region(region);
    }
    pthread_mutex_unlock(&lock);
    return region && !idle ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult add_region(CUcontext context, uint64_t address, size_t size, enum mirror_kind kind)
{
    struct region *region = malloc(sizeof *region);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *region = (struct region){{address, size}, kind, context, false, false};
    if (!pinned_acquire(charged_span(region))) {
        log_info("a client may not have another %zu bytes of its memory on the server: its lease is full.", size);
        free(region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_mutex_lock(&lock);
    bool listed = spans_add(&regions, &region->span);
    CUresult result = listed ? open_region(region) : CUDA_ERROR_INVALID_VALUE;
    if (result && listed)
        spans_remove(&regions, &region->span);
    pthread_mutex_unlock(&lock);
    if (result)
        destroy_region(region);
    return result;
}

CUresult worker_ydMirror(struct job *job, CUcontext context, uint64_t address, size_t size, unsigned kind)
{
    if (!address || !size || address + size < address || kind > MIRROR_DETACHED)
        return CUDA_ERROR_INVALID_VALUE;
    return stop_sharing(address) ? CUDA_ERROR_NOT_READY : add_region(context, address, size, kind);
}

/* The driver gives the CPU access only to whole mappings of the host's memory. So this is not the worker's own. */
CUresult worker_ydMirrorMapping(struct job *job, uint64_t address, size_t size, const CUmemLocation *location,
                                int clear)
{
    if (!size || address + size < address || arena_overlaps((struct span){address, size}) || !location ||
        (location->type != CU_MEM_LOCATION_TYPE_HOST && location->type != CU_MEM_LOCATION_TYPE_HOST_NUMA))
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&mapping_lock);
    const CUmemAccessDesc access = {*location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUresult result = driver.cuMemSetAccess(address, size, &access, 1);
    if (!result && clear)
        memset((void *)address, 0, size);
    if (!result)
        result = add_region(NULL, address, size, MIRROR_MAPPED);
    pthread_mutex_unlock(&mapping_lock);
    return result;
}

/* A mapping must not end while it is mirrored: the worker could later have memory of its own there. */
CUresult worker_cuMemUnmap(struct job *job, CUdeviceptr ptr, size_t size)
{
    const struct span span = {ptr, size};
    pthread_mutex_lock(&mapping_lock);
    pthread_mutex_lock(&lock);
    bool is_mirrored = spans_find(&regions, ptr, size);
    pthread_mutex_unlock(&lock);
    CUresult result = is_mirrored || arena_overlaps(span) ? CUDA_ERROR_INVALID_VALUE : driver.cuMemUnmap(ptr, size);
    pthread_mutex_unlock(&mapping_lock);
    if (!result)
        quota_release_range(span);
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

CUresult worker_ydAttachMemory(struct job *job, uint32_t connection, uint64_t address, size_t size, unsigned use)
{
    pthread_mutex_lock(&lock);
    const struct region *region = spans_find(&regions, address, 1);
    bool fits = region && !is_compared(region) && size <= span_end(&region->span) - address;
    int error = fits ? connection_attach(connection, (struct span){address, size}, use) : -EINVAL;
    pthread_mutex_unlock(&lock);
    return !error ? CUDA_SUCCESS : error == -EINVAL ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OPERATING_SYSTEM;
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
