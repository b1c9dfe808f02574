#include "client/memory/coherence.h"

#include "base/log.h"
#include "base/pace.h"
#include "client/memory/alias.h"
#include "client/memory/ceiling.h"
#include "client/memory/exchange.h"
#include "client/memory/pinned_zone.h"
#include "client/memory/pointer_scan.h"
#include "client/memory/transfer.h"
#include "client/network/connection.h"
#include "client/rpc/primary.h"
#include "client/rpc/route.h"
#include "client/state/capture.h"
#include "client/state/context.h"
#include "client/state/device.h"
#include "client/state/progress.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/state/thread.h"
#include "generated/remote.h"
#include "wire/address.h"

#include <stdlib.h>

enum { CATCH_UP_US = 2000000, CATCH_UP_NAP_US = 100 };

/* Held across round trips, so that nobody submits work while a region is half made. Taken before exchange.c's lock. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static struct spans borrowed;
static atomic_bool any_borrowed;

bool coherence_may_gate(void)
{
    return (range_totals.certain || range_totals.shared) && !progress_is_idle();
}

/* Shares it with every worker but `having`. The host's bytes are the true ones, so a worker must have the region before
 * any are sent. */
static CUresult share_region(CUcontext context, struct span span, enum mirror_kind kind, unsigned flags,
                             struct remote *having)
{
    CUresult result = CUDA_SUCCESS;
    const struct context *own = context_find(context);
    for (struct remote *remote = session.remotes; remote && !result; remote = remote->next) {
        if (remote == having)
            continue;
        bool needs_other = own ? context_remote(own) != remote : kind != MIRROR_PAGEABLE;
        const struct context *host = needs_other ? device_context_on(remote) : own;
        result =
            remote_ydMirror_with(OPTIONS(.server = remote), host ? host->handle : NULL, span.start, span.size, kind);
        result = result ? result : exchange_add(remote, span, flags);
    }
    if (result && result != CUDA_ERROR_NOT_READY)
        exchange_remove(span.start);
    return result;
}

/* A worker pins memory in a context. Making one takes a lock that comes before `changing`. */
static CUresult provide_contexts(void)
{
    CUresult result = CUDA_SUCCESS;
    for (struct remote *remote = session.remotes; session_has_several() && remote && !result; remote = remote->next)
        result = primary_provide(remote);
    return result;
}

static CUresult borrow_gaps(struct span span)
{
    for (struct span gap; (gap = spans_gap(&borrowed, span)).size;) {
        span = (struct span){span_end(&gap), span_end(&span) - span_end(&gap)};
        struct span *copy = malloc(sizeof *copy);
        CUresult result = copy ? share_region(NULL, gap, MIRROR_PAGEABLE, REGION_FOREIGN | REGION_BORROWED, NULL)
                               : CUDA_ERROR_OUT_OF_MEMORY;
        if (result) {
            free(copy);
            return result;
        }
        *copy = gap;
        spans_add(&borrowed, copy);
        any_borrowed = true;
    }
    return CUDA_SUCCESS;
}

/* Gives up the part of borrowed memory that lies in `span`. */
static CUresult return_borrowed(struct span span)
{
    CUresult result = CUDA_SUCCESS;
    for (struct span *old; !result && (old = spans_find(&borrowed, span.start, span.size)); free(old)) {
        spans_remove(&borrowed, old);
        exchange_remove(old->start);
        if (old->start < span.start)
            result = borrow_gaps((struct span){old->start, span.start - old->start});
        if (!result && span_end(old) > span_end(&span))
            result = borrow_gaps((struct span){span_end(&span), span_end(old) - span_end(&span)});
    }
    any_borrowed = spans_count(&borrowed) != 0;
    return result;
}

static bool is_wanted(const struct range *range, const void *unused)
{
    (void)unused;
    return range->state == RANGE_WANTED;
}

static void note_mirrored(struct range *range)
{
    range->state = RANGE_MIRRORED;
}

static void note_staged(struct range *range)
{
    range->state = RANGE_STAGED;
    range->certain = false;
}

/* A write to shared memory is seen at once, and would overtake an earlier one to mirrored memory. So once the device
 * uses both kinds, the shared memory is mirrored too. The worker can do that only while the device is idle. */
static atomic_bool unsharing_is_put_off;

static void note_to_unshare(struct range *range)
{
    if (range->state == RANGE_SHARED && range->certain) {
        range->state = RANGE_WANTED;
        range->unshare = true;
    }
}

static void note_still_shared(struct range *range)
{
    range->state = RANGE_SHARED;
    range->unshare = false;
    if (!atomic_exchange(&unsharing_is_put_off, true))
        log_warn("a running kernel uses the pinned memory at %#lx. Until the device is idle, a flag there may be seen "
                 "before data in managed or registered memory. Run with YONDER_DISABLE=sharing.",
                 range->span.start);
}

/* During a capture the worker may not be able to tell that the device is idle, and would refuse again and again. */
static bool wants_unsharing(void)
{
    if (range_totals.shared_and_certain && range_totals.mirrored &&
        (!unsharing_is_put_off || (progress_is_idle() && !capture_count)))
        range_update(ADDRESS_PINNED_ZONE, note_to_unshare);
    return range_totals.wanted;
}

static unsigned flags_of(const struct range *range)
{
    if (range->kind == RANGE_REGISTERED)
        return REGION_FOREIGN;
    if (range->unshare)
        return 0;
    return range->layout == PINNED_PACKED ? 0 : REGION_TRACKED | REGION_PADDED;
}

static CUresult promote_wanted(void)
{
    CUresult result = provide_contexts();
    pthread_mutex_lock(&changing);
    for (struct range range = {.span.start = UINT64_MAX};
         !result && range_search(is_wanted, NULL, range.span.start, &range);) {
        log_debug("the device may see the %lu bytes of pinned memory at %#lx", range.span.size, range.span.start);
        /* A copy on its way here would bypass the worker's half of the mirror. */
        transfer_await_inward(range.span);
        result = return_borrowed(range.span);
        if (!result)
            result = share_region(range.context, range.span, range.layout == PINNED_SLOT ? MIRROR_SLOT : MIRROR_PINNED,
                                  flags_of(&range), NULL);
        bool stays_shared = range.unshare && result == CUDA_ERROR_NOT_READY;
        range_update(range.span, stays_shared ? note_still_shared : result ? note_staged : note_mirrored);
        result = stays_shared ? CUDA_SUCCESS : result;
    }
    pthread_mutex_unlock(&changing);
    return result;
}

CUresult coherence_prepare(void)
{
    CUresult result = connections_prepare();
    if (result || (!range_totals.wanted && !range_totals.mirrored && !any_borrowed))
        return result;
    /* What is sent may hold the addresses of more memory. */
    do {
        result = range_totals.wanted ? promote_wanted() : CUDA_SUCCESS;
        if (result)
            return result;
        exchange_push(MIRROR_OWNED);
    } while (wants_unsharing());
    if (range_totals.certain && progress_is_idle())
        exchange_wake_pump();
    return exchange_await(MODE_BY_CLASS);
}

static atomic_int catching_up;

static void *catch_up_main(void *unused)
{
    if (coherence_prepare() == CUDA_SUCCESS)
        (void)exchange_await(MODE_WAIT);
    catching_up--;
    return unused;
}

/* The promotion may have to wait for the very copy that waits here, so it has a thread of its own, and a time limit. */
void coherence_catch_up(void)
{
    catching_up++;
    if (pace_start_thread("yonder-promote", catch_up_main, NULL) != 0)
        catching_up--;
    for (int64_t since = pace_now_us(); catching_up && pace_now_us() - since < CATCH_UP_US;)
        pace_sleep(CATCH_UP_NAP_US);
}

CUresult coherence_expose(uint64_t address)
{
    pointer_scan_mark(address);
    return coherence_prepare();
}

void coherence_withdraw(struct span span)
{
    struct range range;
    pthread_mutex_lock(&changing);
    if (range_find(span.start, 1, &range) && range.state == RANGE_MIRRORED)
        exchange_remove(span.start);
    range_update(span, note_staged);
    pthread_mutex_unlock(&changing);
}

static void note_detached(struct range *range)
{
    range->state = RANGE_DETACHED;
    range->certain = true;
}

static CUresult detach_locked(struct remote *remote, const struct range *range, bool *is_shared)
{
    *is_shared = range->state == RANGE_SHARED || (range->state == RANGE_WANTED && range->unshare);
    if (range->state == RANGE_MIRRORED)
        exchange_remove(range->span.start);
    CUresult result = *is_shared ? CUDA_SUCCESS
                                 : remote_ydMirror_with(OPTIONS(.server = remote, .internal = true), range->context,
                                                        range->span.start, range->span.size, MIRROR_DETACHED);
    range_update(range->span, result ? note_staged : note_detached);
    return result;
}

CUresult coherence_detach(struct remote *remote, uint64_t address, bool *is_shared)
{
    struct range range;
    pthread_mutex_lock(&changing);
    CUresult result = !range_find(address, 1, &range) || range.kind != RANGE_PINNED ? CUDA_ERROR_INVALID_VALUE
                      : range.state == RANGE_DETACHED                               ? CUDA_SUCCESS
                                                      : detach_locked(remote, &range, is_shared);
    pthread_mutex_unlock(&changing);
    return result;
}

/* Here the worker's bytes are the true ones, and they arrive before its reply. */
CUresult coherence_manage(struct range range)
{
    range.kind = RANGE_MANAGED;
    range.state = RANGE_MIRRORED;
    range.certain = true;
    CUresult result = provide_contexts();
    if (result)
        return result;
    struct remote *home = session_owner(range.span.start) ? session_owner(range.span.start) : route_current();
    pthread_mutex_lock(&changing);
    struct range known;
    if (!range_find(range.span.start, 1, &known) || known.kind != RANGE_MANAGED) {
        bool paged = exchange_can_page(range.span);
        unsigned flags = REGION_TRACKED | REGION_UNSEEN | (paged ? REGION_PAGED : 0);
        result = address_open(range.span) ? exchange_add(home, range.span, flags) : CUDA_ERROR_OUT_OF_MEMORY;
        if (!result)
            result = remote_ydMirror_with(OPTIONS(.server = home), range.context, range.span.start, range.span.size,
                                          paged ? MIRROR_PAGED : MIRROR_MANAGED);
        /* To the other workers it is pinned memory. */
        if (!result)
            result = share_region(this_thread.current, range.span, MIRROR_PINNED, 0, home);
        if (!result && !range_add(&range))
            result = CUDA_ERROR_OUT_OF_MEMORY;
        if (result)
            exchange_remove(range.span.start);
    }
    pthread_mutex_unlock(&changing);
    return result;
}

/* Only one worker has it, and the others ignore this. */
static void end_detached(struct span span)
{
    connections_drop_memory(span);
    FOR_EACH_REMOTE (remote)
        (void)remote_ydUnmirror_with(OPTIONS(.server = remote), span.start);
}

void coherence_end(const struct range *range)
{
    pthread_mutex_lock(&changing);
    if (range->state == RANGE_MIRRORED || range->state == RANGE_WANTED)
        exchange_remove(range->span.start);
    else if (range->state == RANGE_SHARED)
        (void)remote_ydUnmirror(range->span.start);
    else if (range->state == RANGE_DETACHED)
        end_detached(range->span);
    pthread_mutex_unlock(&changing);
    transfer_cancel_within(range->span);
    if (range_is_host(range))
        ceiling_refund(range->span);
    if (range->kind == RANGE_MANAGED)
        address_close(range->span);
    else if (range->kind == RANGE_PINNED)
        pinned_zone_release(range->span.start);
    else if (range->kind == RANGE_REGISTERED)
        alias_release(range->span.start);
}

CUresult coherence_borrow(struct span span)
{
    pthread_mutex_lock(&changing);
    CUresult result = borrow_gaps(span);
    pthread_mutex_unlock(&changing);
    return result;
}

void coherence_return_borrowed(void)
{
    if (!any_borrowed)
        return;
    pthread_mutex_lock(&changing);
    (void)return_borrowed((struct span){0, UINT64_MAX});
    pthread_mutex_unlock(&changing);
}
