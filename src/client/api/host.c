/* Pinned and registered memory. It is ordinary memory of this process, until memory/coherence.h mirrors it. */
#include "base/pages.h"
#include "client/memory/alias.h"
#include "client/memory/ceiling.h"
#include "client/memory/coherence.h"
#include "client/memory/pinned_zone.h"
#include "client/memory/pointer_scan.h"
#include "client/state/context.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "client/state/thread.h"
#include "client/support/shortcut.h"
#include "client/work/allocation.h"
#include "client/work/wait.h"
#include "generated/client.h"
#include "link/shared_pinned.h"
#include "wire/address.h"
#include "wire/frame.h"

#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, CHEAP_TO_MIRROR = 256 << 10 };

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

static CUresult check_caller(void)
{
    if (this_thread.in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    CUresult result = context_check();
    return result ? result : allocation_check_capture();
}

static struct range host_range(enum range_kind kind, struct span span, unsigned flags)
{
    bool staged = shortcut_enabled(SHORTCUT_STAGING);
    if (staged)
        stats_shortcut(SHORTCUT_STAGING);
    return (struct range){
        .span = span,
        .kind = kind,
        .state = staged ? RANGE_STAGED : RANGE_WANTED,
        .certain = !staged,
        .context = this_thread.current,
        .device = context_current()->device,
        .flags = flags,
    };
}

static CUresult open_shared(const struct range *range)
{
    struct span pages = address_pages(range->span);
    if (!shared_pinned_map(session.remotes->command, address_pinned_pages(range->span)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* The device is faster with huge pages. Linux gives them to shared memory only on MADV_COLLAPSE, and only for a 2
     * MiB range that already holds a page, so one page of each range is touched first. */
    for (size_t at = 0; at + HUGE_PAGE <= pages.size; at += HUGE_PAGE)
        madvise((void *)(pages.start + at), ADDRESS_PAGE, MADV_POPULATE_WRITE);
    madvise((void *)pages.start, round_down(pages.size, HUGE_PAGE), MADV_COLLAPSE);
    /* Whoever touches the pages first is charged for them by the kernel, and that should be the program. */
    madvise((void *)pages.start, pages.size, MADV_POPULATE_WRITE);
    CUresult result = remote_ydMirror(range->context, range->span.start, range->span.size, MIRROR_SHARED);
    if (result)
        shared_pinned_unmap(address_pinned_pages(range->span));
    stats_shortcut(SHORTCUT_SHARING);
    return result;
}

static CUresult open_pinned(const struct range *range)
{
    CUresult result = ceiling_charge(range->span);
    if (result)
        return result;
    if (range->state == RANGE_SHARED)
        result = open_shared(range);
    else if (!pinned_zone_map(range->span, range->layout))
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (result)
        ceiling_refund(range->span);
    return result;
}

CUresult client_cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    CUresult result = check_caller();
    if (result)
        return result;
    if (!pp || Flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED))
        return CUDA_ERROR_INVALID_VALUE;
    *pp = NULL;
    if (!bytesize)
        return CUDA_SUCCESS;
    /* With unified addresses all pinned memory is mapped, and the driver forgets that it was asked to be portable. */
    unsigned flags = (Flags & CU_MEMHOSTALLOC_WRITECOMBINED) | CU_MEMHOSTALLOC_DEVICEMAP;
    struct range range = host_range(RANGE_PINNED, (struct span){0, bytesize}, flags);
    bool wanted = range.state == RANGE_WANTED;
    enum pinned_layout layout;
    if (bytesize / ADDRESS_PAGE > (size_t)sysconf(_SC_PHYS_PAGES) ||
        !(range.span.start = pinned_zone_take(bytesize, &layout)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    range.layout = layout;
    pthread_rwlock_rdlock(&session.remotes->staying);
    /* Shared pages would keep a process that is away from going back to its GPU. */
    bool shared = shortcut_enabled(SHORTCUT_SHARING) && !session.remotes->calls.is_away &&
                  shared_pinned_available(session.remotes->command);
    range.state = shared ? RANGE_SHARED : RANGE_STAGED;
    result = range_add(&range) ? open_pinned(&range) : CUDA_ERROR_OUT_OF_MEMORY;
    pthread_rwlock_unlock(&session.remotes->staying);
    if (result) {
        range_take(range.span.start, 1 << RANGE_PINNED, &range);
        pinned_zone_release(range.span.start);
        return result;
    }
    *pp = (void *)range.span.start;
    this_thread.last_pinned = range.span;
    return wanted ? coherence_expose(range.span.start) : CUDA_SUCCESS;
}

CUresult client_cuMemHostRegister_v2(void *p, size_t bytesize, unsigned int Flags)
{
    CUresult result = check_caller();
    if (result)
        return result;
    unsigned known = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;
    if (Flags & ~known)
        return (Flags & ~known) == CU_MEMHOSTREGISTER_IOMEMORY ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_INVALID_VALUE;
    struct span span = {(uint64_t)p, bytesize};
    struct range range;
    if (!p || !bytesize || span_end(&span) < span.start || session_owner(span.start))
        return CUDA_ERROR_INVALID_VALUE;
    if (range_find(span.start, span.size, &range))
        return range.kind == RANGE_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_INVALID_VALUE;
    if (!pages_can_be_pinned(span.start, span.size, Flags & CU_MEMHOSTREGISTER_READ_ONLY))
        return CUDA_ERROR_INVALID_VALUE;
    range = host_range(RANGE_REGISTERED, span, (Flags & CU_MEMHOSTREGISTER_PORTABLE) | CU_MEMHOSTALLOC_DEVICEMAP);
    /* A kernel may have been given this address before it was registered, when the pointer scan could not recognise it.
     * So a small buffer that asks for a device mapping is mirrored at once. A large one is not: those are often
     * registered with this flag and then only copied, which a mirror would slow many times over. */
    if (Flags & CU_MEMHOSTREGISTER_DEVICEMAP && bytesize <= CHEAP_TO_MIRROR) {
        range.state = RANGE_WANTED;
        range.certain = true;
    }
    if ((result = alias_claim(span)))
        return result;
    result = ceiling_charge(span);
    if (!result && !range_add(&range)) {
        ceiling_refund(span);
        result = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    }
    if (result)
        alias_release(span.start);
    return result;
}

/* Frees or unregisters host memory. Like NVIDIA's driver, it first waits for the device. */
static CUresult end_range(void *pointer, enum range_kind kind, CUresult if_unknown)
{
    struct range range;
    CUresult result = check_caller();
    if (result)
        return result;
    if (!range_find((uint64_t)pointer, 1, &range))
        return if_unknown;
    if (range.kind != kind || range.block || range.span.start != (uint64_t)pointer)
        return CUDA_ERROR_INVALID_VALUE;
    result = wait_for_all_contexts();
    if (!result && range_take(range.span.start, 1 << kind, &range))
        coherence_end(&range);
    return result;
}

CUresult client_cuMemFreeHost(void *p)
{
    if (p)
        return end_range(p, RANGE_PINNED, CUDA_ERROR_INVALID_VALUE);
    CUresult result = context_check_if_any();
    return result ? result : allocation_check_capture();
}

CUresult client_cuMemHostUnregister(void *p)
{
    return end_range(p, RANGE_REGISTERED, p ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_ERROR_INVALID_VALUE);
}

static CUresult find_range(const void *pointer, const void *output, struct range *range)
{
    CUresult result = context_check();
    return result                                              ? result
           : output && range_find((uint64_t)pointer, 1, range) ? CUDA_SUCCESS
                                                               : CUDA_ERROR_INVALID_VALUE;
}

/* NVIDIA's driver answers both of these for virtual memory too, and the second for managed memory. */
CUresult client_cuMemHostGetDevicePointer_v2(CUdeviceptr *pdptr, void *p, unsigned int Flags)
{
    struct range range;
    CUresult result = Flags ? CUDA_ERROR_INVALID_VALUE : find_range(p, pdptr, &range);
    if (result || (!range_is_host(&range) && range.kind != RANGE_MAPPED))
        return result ? result : CUDA_ERROR_INVALID_VALUE;
    *pdptr = range.kind == RANGE_MAPPED ? range.span.start : (CUdeviceptr)p;
    pointer_scan(pdptr, sizeof *pdptr, MATCH_STRONG);
    return CUDA_SUCCESS;
}

CUresult client_cuMemHostGetFlags(unsigned int *pFlags, void *p)
{
    struct range range;
    CUresult result = find_range(p, pFlags, &range);
    if (result || range.kind < RANGE_MAPPED)
        return result ? result : CUDA_ERROR_INVALID_VALUE;
    *pFlags = range.flags | CU_MEMHOSTALLOC_DEVICEMAP | (range.kind == RANGE_MAPPED ? CU_MEMHOSTALLOC_PORTABLE : 0);
    return CUDA_SUCCESS;
}
