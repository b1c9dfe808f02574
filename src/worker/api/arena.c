/* The calls by which the client places memory in the arena, and shares it with other processes. */
#include "worker/memory/arena.h"
#include "account/account.h"
#include "generated/worker.h"
#include "worker/api/shareable.h"
#include "worker/core/context.h"
#include "worker/core/device.h"
#include "worker/core/outbox.h"
#include "worker/memory/placement.h"

#include <stdlib.h>
#include <unistd.h>

CUresult worker_ydOpenArena(struct job *job, yd_arena *arena)
{
    int devices = 0;
    if (!arena || !device_is_started() || driver.cuDeviceGetCount(&devices))
        return CUDA_ERROR_INVALID_VALUE;
    struct span span = arena_open();
    *arena = (yd_arena){.base = span.start, .size = span.size, .allocates = span.size && devices == 1};
    return CUDA_SUCCESS;
}

static CUresult map_new(struct span span)
{
    struct physical physical;
    CUresult result = account_own_block() ? placement_create(span, &physical) : physical_create(span.size, &physical);
    if (!result && physical.blocks && (result = blocks_clear_spilled(physical.blocks)))
        physical_release(&physical);
    return result ? result : arena_map(span, 0, &physical);
}

CUresult worker_ydMapChunk(struct job *job, CUdeviceptr address, size_t size, int fill, yd_room *room)
{
    struct span span = {address, size};
    CUresult result = room && arena_has_room(span) ? map_new(span) : CUDA_ERROR_INVALID_VALUE;
    if (result)
        return result;
    size_t available = 0, total = 0;
    if (!driver.cuMemGetInfo_v2(&available, &total))
        account_show_memory(0, &available, &total);
    *room = (yd_room){.available = available, .reserved = fill ? physical_fill_reserve(available) : 0};
    return CUDA_SUCCESS;
}

/* The reserve is used only if the lease or the device is full. Otherwise the chunk gets one piece of its own size,
 * which is quicker to map, and the reserve can cover the client's next chunk. */
CUresult worker_ydMapCovered(struct job *job, CUdeviceptr address, size_t size)
{
    struct span span = {address, size};
    struct physical physical;
    if (!arena_has_room(span))
        return CUDA_ERROR_INVALID_VALUE;
    if (map_new(span)) {
        CUresult result = physical_take_reserved(size, &physical);
        return result ? result : arena_map(span, 0, &physical);
    }
    outbox_put(MESSAGE_MAPPED, size, 0, NULL, 0);
    outbox_flush();
    return CUDA_SUCCESS;
}

CUresult worker_ydUnmapChunk(struct job *job, CUdeviceptr address)
{
    arena_unmap(address);
    return CUDA_SUCCESS;
}

CUresult worker_ydAwaitUnmapped(struct job *job)
{
    arena_await_unmapped();
    return CUDA_SUCCESS;
}

CUresult worker_ydDropReserve(struct job *job)
{
    physical_drop_reserve();
    return CUDA_SUCCESS;
}

/* ---- Sharing */

static CUresult publish(const struct job *job, const struct physical *physical, int *fds, unsigned count,
                        yd_export_ref *ref)
{
    for (unsigned i = 0; i < count; i++) {
        CUmemGenericAllocationHandle piece = physical->blocks ? physical->blocks->each[i].handle : physical->pieces[i];
        CUresult result =
            driver.cuMemExportToShareableHandle(&fds[i], piece, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        if (!result)
            continue;
        while (i--)
            close(fds[i]);
        return result;
    }
    return shareable_publish(job, fds, count, physical->charge, ref);
}

CUresult worker_ydExportChunk(struct job *job, yd_export_ref *ref, CUdeviceptr address)
{
    const struct chunk *chunk = arena_find(address);
    if (!ref || !chunk || !chunk->physical.charge)
        return CUDA_ERROR_INVALID_VALUE;
    const struct physical *physical = &chunk->physical;
    /* Another process may map this very memory from now on, so it can never be swapped or spilled again. */
    if (physical->charge->is_swappable && !account_fix(physical->charge->bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    physical->charge->is_swappable = false;
    unsigned count = physical->blocks ? physical->blocks->count : physical->count;
    int *fds = calloc(count, sizeof *fds);
    CUresult result = fds ? publish(job, physical, fds, count, ref) : CUDA_ERROR_OUT_OF_MEMORY;
    free(fds);
    return result;
}

/* An export is one piece, or pieces of a power of two with a last that may be shorter. Only one power gives their
 * count. */
static struct blocks *blocks_for(struct span span, unsigned count)
{
    size_t unit = YD_GRANULE;
    while (unit * count < span.size)
        unit *= 2;
    return unit * (count - 1) < span.size ? blocks_create(span, unit) : NULL;
}

static CUresult import_pieces(const int *fds, unsigned count, struct physical *physical)
{
    CUresult result = CUDA_SUCCESS;
    for (unsigned i = 0; i < count && !result; i++)
        if (!(result = driver.cuMemImportFromShareableHandle(&physical->pieces[i], (void *)(intptr_t)fds[i],
                                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)))
            physical->count++;
    return result;
}

/* The exporter may spill, whether or not this lease does. */
static CUresult import(struct span span, const int *fds, unsigned count, struct physical *physical)
{
    if (!account_own_block() && (count == 1 || (count == span.size / YD_GRANULE && count <= PHYSICAL_MOST_PIECES)))
        return import_pieces(fds, count, physical);
    CUresult result = CUDA_SUCCESS;
    if (!count || !(physical->blocks = blocks_for(span, count)))
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count && !result; i++)
        result = blocks_import(physical->blocks, i, fds[i]);
    return result;
}

/* As with the driver's own IPC handles, the memory counts against the exporter alone. */
CUresult worker_ydImportChunk(struct job *job, CUdeviceptr address, size_t size, const yd_export_ref *ref)
{
    struct span span = {address, size};
    if (!ref || !arena_has_room(span))
        return CUDA_ERROR_INVALID_VALUE;
    if (shareable_is_own(ref))
        return CUDA_ERROR_INVALID_CONTEXT;
    int *fds = calloc(size / YD_GRANULE, sizeof *fds);
    if (!fds)
        return CUDA_ERROR_OUT_OF_MEMORY;
    unsigned count = shareable_fetch(job, ref, fds, size / YD_GRANULE);
    struct physical physical = {0};
    CUresult result = import(span, fds, count, &physical);
    while (count--)
        close(fds[count]);
    free(fds);
    if (result)
        physical_release(&physical);
    return result ? result : arena_map(span, context_device(job->origin.context), &physical);
}
