#include "client/host/mapping.h"

#include "base/log.h"
#include "base/map.h"
#include "client/host/file.h"
#include "client/memory/alias.h"
#include "client/memory/coherence.h"
#include "client/memory/exchange.h"
#include "client/work/wait.h"
#include "generated/remote.h"
#include "wire/address.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct host_allocation {
    struct host_header header;
    unsigned handles, mappings;
    enum { UNSHARED, SHARED_HERE, SHARED_ON_SERVER } sharing;
    bool is_open;
    int file; /* -1 unless it is open or shared here. In the second case the file has the true bytes. */
};

/* Held across round trips, but for no wait. Taken before coherence.c's `changing`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map by_handle;

static struct host_allocation *find_locked(CUmemGenericAllocationHandle handle)
{
    return handle ? (struct host_allocation *)map_get(&by_handle, handle) : NULL;
}

static void drop_if_unused_locked(struct host_allocation *allocation)
{
    if (allocation->handles || allocation->mappings)
        return;
    if (allocation->file >= 0)
        close(allocation->file);
    free(allocation);
}

/* ---- Handles */

static CUresult add_handle_locked(CUmemGenericAllocationHandle handle, struct host_allocation *allocation)
{
    if (allocation && map_put(&by_handle, handle, (uint64_t)allocation)) {
        allocation->handles++;
        return CUDA_SUCCESS;
    }
    if (allocation)
        drop_if_unused_locked(allocation);
    (void)remote_cuMemRelease(handle);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Takes over `file`. */
static CUresult add_allocation(CUmemGenericAllocationHandle handle, const struct host_header *header, int file)
{
    struct host_allocation *allocation = malloc(sizeof *allocation);
    if (allocation)
        *allocation = (struct host_allocation){.header = *header,
                                               .sharing = file >= 0      ? SHARED_HERE
                                                          : header->size ? UNSHARED
                                                                         : SHARED_ON_SERVER,
                                               .file = file};
    else if (file >= 0)
        close(file);
    pthread_mutex_lock(&lock);
    CUresult result = add_handle_locked(handle, allocation);
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult host_note_created(CUmemGenericAllocationHandle handle, size_t size, const CUmemAllocationProp *properties)
{
    if (!host_is_location(&properties->location))
        return CUDA_SUCCESS;
    return add_allocation(handle, &(struct host_header){.size = size, .allocation = *properties}, -1);
}

CUresult host_note_retained(CUmemGenericAllocationHandle handle, uint64_t address)
{
    struct range range;
    pthread_mutex_lock(&lock);
    bool is_on_host = range_find(address, 1, &range) && range.allocation;
    CUresult result = is_on_host ? add_handle_locked(handle, range.allocation) : CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}

void host_note_released(CUmemGenericAllocationHandle handle)
{
    pthread_mutex_lock(&lock);
    struct host_allocation *allocation = find_locked(handle);
    if (allocation && --allocation->handles == 0) {
        map_remove(&by_handle, handle);
        drop_if_unused_locked(allocation);
    }
    pthread_mutex_unlock(&lock);
}

/* ---- Opening */

static bool is_closed(const struct range *range)
{
    return range->allocation && range->state == RANGE_DEVICE_ONLY;
}

/* Finds the next range of the span, from the end of the last. */
static bool next_range(struct span span, struct range *range)
{
    uint64_t at = range->span.size ? span_end(&range->span) : span.start;
    return at < span_end(&span) && range_find(at, span_end(&span) - at, range);
}

static const char EXPORTED_CLOSED[] = "it was exported while the CPU had none. Give that access before the export";

static CUresult refuse(const struct range *range, const char *obstacle)
{
    log_warn("the CPU cannot have access to the virtual memory at %#lx: %s.", range->span.start, obstacle);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult check_locked(const struct range *range)
{
    const struct host_allocation *allocation = range->allocation;
    const char *obstacle = NULL;
    if (allocation->sharing == SHARED_ON_SERVER)
        obstacle = EXPORTED_CLOSED;
    else if (allocation->is_open)
        obstacle = "the CPU has the same memory at another address. Use one mapping";
    else if (range->span.size != allocation->header.size)
        obstacle = "only a part of its allocation is mapped. Map all of it";
    else if (!session_owner(range->span.start) || !session_owner(span_end(&range->span) - 1))
        obstacle = "those addresses are not the device's in this process. Let the driver choose them";
    return obstacle ? refuse(range, obstacle) : CUDA_SUCCESS;
}

static void note_mirrored(struct range *range)
{
    range->state = RANGE_MIRRORED;
    range->certain = true;
}

static void note_device_only(struct range *range)
{
    range->state = RANGE_DEVICE_ONLY;
    range->certain = range->is_in_file = false;
}

static void note_in_file(struct range *range)
{
    range->is_in_file = true;
}

/* One end starts as zeros, and the other sends all that it has. The worker's bytes arrive before its reply. */
static CUresult start_mirror(const struct range *range)
{
    const struct span span = range->span;
    struct remote *remote = session_owner(span.start);
    bool is_true_here = range->allocation->sharing == SHARED_HERE;
    CUresult result = is_true_here ? CUDA_SUCCESS : exchange_add(remote, span, REGION_UNSEEN);
    if (!result)
        result = remote_ydMirrorMapping_with(OPTIONS(.server = remote, .internal = true), span.start, span.size,
                                             &range->allocation->header.allocation.location, is_true_here);
    if (!result && is_true_here)
        result = exchange_add(remote, span, 0);
    if (result)
        exchange_remove(span.start);
    return result;
}

static void unmap_file_locked(const struct range *range)
{
    struct host_allocation *allocation = range->allocation;
    alias_release(range->span.start);
    address_close(range->span);
    allocation->is_open = false;
    if (allocation->sharing != SHARED_HERE && allocation->file >= 0) {
        close(allocation->file);
        allocation->file = -1;
    }
}

static CUresult open_locked(const struct range *range)
{
    struct host_allocation *allocation = range->allocation;
    CUresult result = check_locked(range);
    if (result)
        return result;
    if (allocation->file < 0)
        allocation->file = host_file_create(&allocation->header);
    /* The claim finds a file that this process has both exported and imported. */
    result = host_file_map(allocation->file, 0, range->span) ? alias_claim(range->span) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result || (result = start_mirror(range))) {
        unmap_file_locked(range);
        return result;
    }
    allocation->is_open = true;
    range_update(range->span, note_mirrored);
    if (allocation->sharing == SHARED_HERE)
        range_update(range->span, note_in_file);
    return CUDA_SUCCESS;
}

static CUresult for_each_closed(struct span span, CUresult (*visit)(const struct range *range))
{
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    for (struct range range = {0}; !result && next_range(span, &range);)
        result = is_closed(&range) ? visit(&range) : CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult host_check_opening(struct span span)
{
    return for_each_closed(span, check_locked);
}

CUresult host_open(struct span span)
{
    /* A driver need not say where imported memory lies, so it may have accepted some that is not known here. */
    for (struct range range = {0}; next_range(span, &range);)
        if (!range.allocation)
            return refuse(&range, EXPORTED_CLOSED);
    return for_each_closed(span, open_locked);
}

/* ---- Mappings */

CUresult host_note_mapped(struct range range, CUmemGenericAllocationHandle handle)
{
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    struct host_allocation *allocation = range.allocation = find_locked(handle);
    /* Calls on device memory that the table lacks just wait for the driver's answer. */
    if (!range_add(&range) && allocation)
        result = CUDA_ERROR_OUT_OF_MEMORY;
    else if (allocation && allocation->sharing == SHARED_HERE && (result = open_locked(&range)))
        range_take(range.span.start, 1 << RANGE_MAPPED, &range);
    else if (allocation)
        allocation->mappings++;
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult host_close(struct span span)
{
    bool any = false;
    uint64_t covered = 0;
    for (struct range range = {0}; next_range(span, &range);) {
        any |= range.allocation && !is_closed(&range);
        if (range.kind == RANGE_MAPPED && range.span.start >= span.start && span_end(&range.span) <= span_end(&span))
            covered += range.span.size;
    }
    /* Nothing is closed for a call that the driver would refuse. */
    if (!any || covered != span.size)
        return any ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    /* The memory outlasts the mapping, so both ends must have all writes. */
    CUresult result = wait_for_all_contexts();
    if (result || (result = coherence_prepare()))
        return result;
    pthread_mutex_lock(&lock);
    for (struct range range = {0}; next_range(span, &range);) {
        if (!range.allocation || is_closed(&range))
            continue;
        range_update(range.span, note_device_only);
        coherence_end(&range);
        unmap_file_locked(&range);
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

void host_note_unmapped(const struct range *range)
{
    if (!range->allocation)
        return;
    pthread_mutex_lock(&lock);
    range->allocation->mappings--;
    drop_if_unused_locked(range->allocation);
    pthread_mutex_unlock(&lock);
}

/* ---- Sharing */

static bool is_open_mapping_of(const struct range *range, const void *allocation)
{
    return range->allocation == allocation && !is_closed(range);
}

static CUresult export_locked(struct host_allocation *allocation, int *fd)
{
    struct range range;
    if (allocation->mappings > 1) {
        log_warn("virtual memory that the CPU has access to cannot be exported while it is mapped twice. Use one "
                 "mapping.");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    allocation->sharing = SHARED_HERE;
    if (range_search(is_open_mapping_of, allocation, UINT64_MAX, &range))
        range_update(range.span, note_in_file);
    return host_file_export(allocation->file, fd);
}

bool host_export(CUmemGenericAllocationHandle handle, unsigned long long flags, int *fd, CUresult *result)
{
    pthread_mutex_lock(&lock);
    struct host_allocation *allocation = find_locked(handle);
    /* The driver refuses what is not allowed. */
    bool is_allowed = allocation && !flags &&
                      allocation->header.allocation.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    bool is_here = is_allowed && allocation->file >= 0;
    if (is_here)
        *result = export_locked(allocation, fd);
    else if (is_allowed)
        allocation->sharing = SHARED_ON_SERVER;
    pthread_mutex_unlock(&lock);
    return is_here;
}

bool host_import(int fd, CUmemGenericAllocationHandle *handle, CUresult *result)
{
    struct host_header header;
    if (!host_file_read(fd, HOST_ALLOCATION, &header))
        return false;
    int file = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    *result = file < 0 ? CUDA_ERROR_OPERATING_SYSTEM : remote_cuMemCreate(handle, header.size, &header.allocation, 0);
    if (!*result)
        *result = add_allocation(*handle, &header, file);
    else if (file >= 0)
        close(file);
    return true;
}
