#include "client/coherence.h"

#include "base/log.h"
#include "base/pace.h"
#include "client/context.h"
#include "client/progress.h"
#include "client/route.h"
#include "client/stats.h"
#include "client/transfer.h"
#include "generated/client.h"
#include "wire/address.h"
#include "wire/frame.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    CHEAP_REGION = 4096,
    STRETCH = 1024,
    PREFETCH = 4096,
    PUMP_IDLE_US = 20000,
    CATCH_UP_US = 2000000,
    CATCH_UP_NAP_US = 100,
};

static void send_lines(struct mirror *mirror, const struct mirror_line *lines, size_t count);

/* Held across round trips, so that nobody submits work while a region is half made. Taken before `lock`. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static struct spans borrowed;
static atomic_bool any_borrowed;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards the mirrors */
static pthread_cond_t work_began = PTHREAD_COND_INITIALIZER;

/* Each worker has every region. What one writes differs here from the others' twins, and so goes on to them. */
static struct exchange {
    struct mirror mirror;
    struct mirror_pump pump;
    const struct remote *remote;
    _Atomic uint64_t updates_sent, updates_awaited;
} exchanges[LINK_MAX_SERVERS] = {[0 ... LINK_MAX_SERVERS - 1] = {.mirror.send = send_lines}};

/* ---- Sightings */

static void see_clearly(struct range *range)
{
    range->certain |= range_is_host(range);
    if (range->state == RANGE_STAGED)
        range->state = RANGE_WANTED;
}

static void see_faintly(struct range *range)
{
    if (range->state == RANGE_STAGED && (!range->copied || range->span.size <= CHEAP_REGION))
        range->state = RANGE_WANTED;
}

/* The choice of a clone is made while the library loads, before ThreadSanitizer has started. */
#ifdef __SANITIZE_THREAD__
#define VECTORISED
#else
#define VECTORISED __attribute__((target_clones("avx2", "default"), optimize("tree-vectorize")))
#endif

/* A quick test of a stretch: whether the upper half of any word is that of an address within the bounds. */
VECTORISED static bool may_point(const uint8_t *stretch, uint32_t first, uint32_t count)
{
    uint32_t found = 0;
    for (size_t at = 0; at < STRETCH; at += sizeof found) {
        uint32_t half;
        memcpy(&half, stretch + at, sizeof half);
        found |= half - first < count;
    }
    return found;
}

static void scan_within(const uint8_t *bytes, size_t size, struct span bounds, enum sighting sighting)
{
    uint32_t first = bounds.start >> 32, count = (span_end(&bounds) >> 32) - first + 1;
    for (size_t start = 0; start < size; start += STRETCH) {
        /* The processor's own prefetching stops at the end of each page. */
        for (size_t ahead = start + PREFETCH; ahead < MIN(size, start + PREFETCH + STRETCH); ahead += MIRROR_LINE)
            __builtin_prefetch(bytes + ahead, 0, 2);
        if (size - start >= STRETCH && !may_point(bytes + start, first, count))
            continue;
        uint64_t word;
        for (size_t at = start; at + sizeof word <= MIN(size, start + STRETCH); at += sizeof word) {
            memcpy(&word, bytes + at, sizeof word);
            /* A pointer just past the end counts too. */
            if (__builtin_expect(word - bounds.start < bounds.size, false))
                range_update((struct span){word - 1, 2}, sighting == SIGHTING_CLEAR ? see_clearly : see_faintly);
        }
    }
}

bool coherence_scan(const void *bytes, size_t size, enum sighting sighting)
{
    for (int which = 0; which < 2; which++) {
        /* In the opposite order to the writer's: a new start with an old size would miss the highest ranges. */
        uint64_t start = range_census.staged[which].start;
        struct span bounds = {start, range_census.staged[which].size};
        if (bounds.size)
            scan_within(bytes, size, bounds, sighting);
    }
    return range_census.wanted != 0;
}

bool coherence_may_gate(void)
{
    return (range_census.certain || range_census.shared) && !progress_is_idle();
}

void coherence_hint(void)
{
    if ((range_census.staged[0].size && !range_census.shared) || range_census.staged[1].size)
        log_warn("a kernel used an illegal address. If it reaches pinned memory through a pointer that it was never "
                 "given as such, run with YONDER_DISABLE=staging.");
}

/* ---- The exchange */

static void send_lines(struct mirror *mirror, const struct mirror_line *lines, size_t count)
{
    struct exchange *exchange = (struct exchange *)mirror;
    for (size_t i = 0; i < count; i++)
        coherence_scan(lines[i].bytes, MIRROR_LINE, SIGHTING_CLEAR);
    session_send_aside(exchange->remote, SIDE_MIRROR, 0, lines, count * sizeof *lines);
    exchange->updates_sent++;
}

void coherence_push(enum mirror_scope scope)
{
    if (!range_census.mirrored && !any_borrowed)
        return;
    pthread_mutex_lock(&lock);
    FOR_EACH_REMOTE (remote)
        mirror_collect(&exchanges[remote->place].mirror, scope);
    pthread_mutex_unlock(&lock);
}

void coherence_apply(const struct remote *remote, const void *lines, size_t size)
{
    pthread_mutex_lock(&lock);
    mirror_apply(&exchanges[remote->place].mirror, lines, size / sizeof(struct mirror_line));
    pthread_mutex_unlock(&lock);
}

/* Updates travel on the side lane, so calls that follow must be told to wait for them. */
static CUresult await_updates(unsigned how)
{
    FOR_EACH_REMOTE (remote) {
        struct exchange *exchange = &exchanges[remote->place];
        uint64_t sent = exchange->updates_sent;
        if (sent <= exchange->updates_awaited && how != HOW_WAIT)
            continue;
        CUresult result = remote_ydAwaitUpdates(how | call_at(remote), sent);
        exchange->updates_awaited = sent;
        if (result)
            return result;
    }
    return CUDA_SUCCESS;
}

static int64_t pump_locked(struct exchange *exchange, bool rested)
{
    if (rested)
        exchange->pump.changed_us = pace_now_us();
    return progress_is_idle() ? pace_nap_us(exchange->pump.changed_us)
                              : mirror_pump(&exchange->mirror, &exchange->pump);
}

/* The signal comes just before the work that it announces, so the pump never sleeps on it for good. */
static void *pump_main(void *unused)
{
    while (!session.lost) {
        pthread_mutex_lock(&lock);
        bool rests = progress_is_idle() || !range_census.mirrored;
        if (rests)
            pace_wait(&work_began, &lock, PUMP_IDLE_US);
        int64_t nap = INT64_MAX;
        FOR_EACH_REMOTE (remote) {
            int64_t own = pump_locked(&exchanges[remote->place], rests);
            nap = MIN(nap, own);
        }
        pthread_mutex_unlock(&lock);
        pace_sleep(nap);
    }
    return unused;
}

/* ---- Regions. All of this runs under `changing`. */

static CUresult add_region(const struct remote *remote, struct span span, unsigned flags)
{
    static bool pumping;
    if (!pumping)
        pumping = pace_start_thread("yonder-pump", pump_main, NULL) == 0;
    /* The kernel's record of written pages can serve only one mirror. */
    if (session_has_several())
        flags &= ~MIRROR_CPU_WRITES;
    pthread_mutex_lock(&lock);
    exchanges[remote->place].remote = remote;
    bool added = pumping && mirror_add(&exchanges[remote->place].mirror, span.start, span.size, flags) == 0;
    pthread_mutex_unlock(&lock);
    return added ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static void remove_region(uint64_t address)
{
    pthread_mutex_lock(&lock);
    FOR_EACH_REMOTE (remote)
        mirror_remove(&exchanges[remote->place].mirror, address);
    pthread_mutex_unlock(&lock);
    /* No update may arrive late, and land in the next region at this address. */
    (void)await_updates(HOW_HOLD);
    FOR_EACH_REMOTE (remote)
        (void)remote_ydUnmirror(call_at(remote), address);
}

/* Shares it with every worker but `having`. The host's bytes are the true ones, so a worker must have the region before
 * any are sent. */
static CUresult share_region(CUcontext context, struct span span, enum yd_mirror_kind kind, unsigned flags,
                             const struct remote *having)
{
    CUresult result = CUDA_SUCCESS;
    const struct object *own = object_find(context, KIND_CONTEXT);
    for (struct remote *remote = session.remotes; remote && !result; remote = remote->next) {
        if (remote == having)
            continue;
        const struct object *host = own && own->remote != remote ? context_on(remote) : own;
        result = remote_ydMirror(call_at(remote), host ? object_handle(host) : NULL, span.start, span.size, kind);
        result = result ? result : add_region(remote, span, flags);
    }
    if (result)
        remove_region(span.start);
    return result;
}

/* A worker pins memory in a context. Making one takes a lock that comes before `changing`. */
static CUresult provide_contexts(void)
{
    CUresult result = CUDA_SUCCESS;
    for (struct remote *remote = session.remotes; session_has_several() && remote && !result; remote = remote->next)
        result = context_provide(remote);
    return result;
}

static CUresult borrow_gaps(struct span span)
{
    for (struct span gap; (gap = spans_gap(&borrowed, span)).size;) {
        span = (struct span){span_end(&gap), span_end(&span) - span_end(&gap)};
        struct span *copy = malloc(sizeof *copy);
        CUresult result =
            copy ? share_region(NULL, gap, YD_MIRROR_PAGEABLE, MIRROR_BORROWED, NULL) : CUDA_ERROR_OUT_OF_MEMORY;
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
        remove_region(old->start);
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

static CUresult promote_wanted(void)
{
    CUresult result = provide_contexts();
    pthread_mutex_lock(&changing);
    for (struct range range; !result && range_search(is_wanted, NULL, &range);) {
        log_debug("the device may see the %lu bytes of pinned memory at %#lx", range.span.size, range.span.start);
        /* A copy on its way here would bypass the worker's half of the mirror. */
        transfer_await_inward(range.span);
        result = return_borrowed(range.span);
        if (!result)
            result = share_region(range.context, range.span, YD_MIRROR_PINNED,
                                  range.kind == RANGE_PINNED ? MIRROR_CPU_WRITES : 0, NULL);
        range_update(range.span, result ? note_staged : note_mirrored);
    }
    pthread_mutex_unlock(&changing);
    return result;
}

CUresult coherence_prepare(void)
{
    if (!range_census.wanted && !range_census.mirrored && !any_borrowed)
        return CUDA_SUCCESS;
    /* What is sent may hold the addresses of more memory. */
    do {
        CUresult result = range_census.wanted ? promote_wanted() : CUDA_SUCCESS;
        if (result)
            return result;
        coherence_push(MIRROR_OWNED);
    } while (range_census.wanted);
    if (range_census.certain && progress_is_idle())
        pthread_cond_signal(&work_began);
    return await_updates(HOW_HOLD);
}

static atomic_int catching_up;

static void *catch_up_main(void *unused)
{
    if (coherence_prepare() == CUDA_SUCCESS)
        (void)await_updates(HOW_WAIT);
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
    range_update((struct span){address, 1}, see_clearly);
    return coherence_prepare();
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
    const struct remote *home = session_owner(range.span.start) ? session_owner(range.span.start) : route_current();
    pthread_mutex_lock(&changing);
    struct range known;
    if (!range_find(range.span.start, 1, &known) || known.kind != RANGE_MANAGED) {
        result = address_open(range.span) ? add_region(home, range.span, MIRROR_CPU_WRITES) : CUDA_ERROR_OUT_OF_MEMORY;
        if (!result)
            result = remote_ydMirror(call_at(home), NULL, range.span.start, range.span.size, YD_MIRROR_MANAGED);
        /* To the other workers it is pinned memory. */
        if (!result)
            result = share_region(this_thread.current, range.span, YD_MIRROR_PINNED, 0, home);
        if (!result && !range_add(&range))
            result = CUDA_ERROR_OUT_OF_MEMORY;
        if (result)
            remove_region(range.span.start);
    }
    pthread_mutex_unlock(&changing);
    return result;
}

void coherence_end(const struct range *range)
{
    pthread_mutex_lock(&changing);
    if (range->state == RANGE_MIRRORED || range->state == RANGE_WANTED)
        remove_region(range->span.start);
    else if (range->state == RANGE_SHARED)
        (void)remote_ydUnmirror(0, range->span.start);
    pthread_mutex_unlock(&changing);
    transfer_cancel_within(range->span);
    if (range->kind == RANGE_MANAGED || range->kind == RANGE_PINNED)
        address_close(range->kind == RANGE_PINNED ? address_pages(range->span) : range->span);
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
