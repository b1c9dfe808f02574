#include "client/memory/exchange.h"

#include "base/pace.h"
#include "client/memory/paging.h"
#include "client/memory/update.h"
#include "client/state/progress.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "client/support/shortcut.h"
#include "generated/remote.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

enum { PUMP_IDLE_US = 20000 };

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards every server's exchange */
static pthread_cond_t work_began = PTHREAD_COND_INITIALIZER;
static atomic_bool started;

void exchange_push(enum mirror_scope scope)
{
    if (!started)
        return;
    int64_t since = stats_observing ? pace_now_us() : 0;
    pthread_mutex_lock(&lock);
    if (progress_is_idle())
        paging_evict();
    FOR_EACH_REMOTE (remote)
        update_send(remote->exchange, scope);
    pthread_mutex_unlock(&lock);
    if (stats_observing)
        stats_add(STAT_SCAN_US, pace_now_us() - since);
}

/* Updates travel on the side lane, so calls that follow must be told to wait for them. */
CUresult exchange_await(enum call_mode mode)
{
    for (struct remote *remote = session.remotes; started && remote; remote = remote->next) {
        struct exchange *exchange = remote->exchange;
        uint64_t sent = exchange->frames_sent;
        if (sent <= exchange->frames_awaited && mode != MODE_WAIT)
            continue;
        CUresult result =
            remote_ydAwaitUpdates_with(OPTIONS(.server = remote, .mode = mode, .wait_follows = true), sent);
        exchange->frames_awaited = sent;
        if (result)
            return result;
    }
    return CUDA_SUCCESS;
}

void exchange_note_awaited(uint64_t address, size_t size)
{
    struct range range;
    if (!range_find(address, 1, &range) || range.state == RANGE_DEVICE_ONLY)
        return;
    pthread_mutex_lock(&lock);
    if (!update_note_awaited((struct span){address, size}))
        session_lose(session.remotes, -ENOMEM);
    pthread_mutex_unlock(&lock);
}

void exchange_note_operations(const CUstreamBatchMemOpParams *operations, unsigned count)
{
    for (unsigned i = 0; operations && i < count; i++)
        if (operations[i].operation == CU_STREAM_MEM_OP_WAIT_VALUE_32)
            exchange_note_awaited(operations[i].waitValue.address, sizeof(uint32_t));
        else if (operations[i].operation == CU_STREAM_MEM_OP_WAIT_VALUE_64)
            exchange_note_awaited(operations[i].waitValue.address, sizeof(uint64_t));
}

void exchange_take(struct remote *remote, const struct frame *frame)
{
    if (!started)
        return;
    pthread_mutex_lock(&lock);
    if (frame->type == MESSAGE_MIRROR)
        update_take(remote->exchange, frame);
    else if (frame->type == MESSAGE_MIRROR_FAILED)
        update_fail(frame->subject, frame->detail);
    else
        paging_take(frame);
    pthread_mutex_unlock(&lock);
}

/* ---- The pump */

static int64_t pump_locked(struct exchange *exchange, bool rested)
{
    struct pump *pump = &exchange->pump;
    if (rested)
        pump_restart(pump);
    if (progress_is_idle())
        return pace_nap_us(pump->changed_us);
    return pump_end_turn(pump, update_send(exchange, pump_begin_turn(pump) ? MIRROR_OWNED : MIRROR_SMALL));
}

/* The signal comes just before the work that it announces is counted, so the pump may find nothing to do when it wakes.
 * It therefore never sleeps on the signal for long. */
static void *pump_main(void *unused)
{
    while (!session.lost) {
        pthread_mutex_lock(&lock);
        bool rests = progress_is_idle() || !range_totals.mirrored;
        if (rests)
            pace_wait(&work_began, &lock, PUMP_IDLE_US);
        int64_t nap = INT64_MAX;
        FOR_EACH_REMOTE (remote) {
            int64_t own = pump_locked(remote->exchange, rests);
            nap = MIN(nap, own);
        }
        pthread_mutex_unlock(&lock);
        pace_sleep(nap);
    }
    return unused;
}

void exchange_wake_pump(void)
{
    pthread_cond_signal(&work_began);
}

/* ---- Regions */

static bool start_locked(void)
{
    FOR_EACH_REMOTE (remote) {
        if (!remote->exchange && !(remote->exchange = malloc(sizeof *remote->exchange)))
            return false;
        update_init(remote->exchange, remote);
    }
    return pace_start_thread("yonder-pump", pump_main, NULL) == 0;
}

/* Linux's record of written pages can serve only one server's twins. */
static enum userfault_level allowed_level(void)
{
    return session_has_several() || !shortcut_enabled(SHORTCUT_TRACKING) ? USERFAULT_NONE : userfault_level();
}

bool exchange_can_page(struct span span)
{
    return region_core(span).size && shortcut_enabled(SHORTCUT_PAGING) && allowed_level() == USERFAULT_PAGING;
}

static bool add_locked(struct exchange *exchange, struct span span, unsigned flags)
{
    if (flags & REGION_PAGED && !paging_start(exchange, &lock))
        return false;
    struct region *region = mirror_add(&exchange->mirror, span, flags);
    if (!region || (flags & REGION_PAGED && !paging_add(region)))
        return false;
    if (region->flags & REGION_TRACKED)
        stats_shortcut(flags & REGION_PAGED ? SHORTCUT_PAGING : SHORTCUT_TRACKING);
    else if (span.size >= BLOCK_SIZE)
        stats_add(STAT_UNTRACKED_BYTES, span.size);
    if (!(flags & REGION_UNSEEN))
        update_send_new(exchange, region);
    return true;
}

CUresult exchange_add(struct remote *remote, struct span span, unsigned flags)
{
    if (flags & REGION_TRACKED && ((!(flags & REGION_PADDED) && !region_core(span).size) || !allowed_level()))
        flags &= ~(REGION_TRACKED | REGION_PADDED);
    pthread_mutex_lock(&lock);
    started = started || start_locked();
    bool added = started && add_locked(remote->exchange, span, flags);
    pthread_mutex_unlock(&lock);
    return added ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void exchange_remove(uint64_t address)
{
    pthread_mutex_lock(&lock);
    for (struct remote *remote = session.remotes; started && remote; remote = remote->next) {
        const struct region *region = mirror_find(&remote->exchange->mirror, address);
        if (region && region->flags & REGION_PAGED)
            paging_remove(region);
        mirror_remove(&remote->exchange->mirror, address);
    }
    pthread_mutex_unlock(&lock);
    /* No update may arrive late, and land in the next region at this address. */
    (void)exchange_await(MODE_BY_CLASS);
    FOR_EACH_REMOTE (remote)
        (void)remote_ydUnmirror_with(OPTIONS(.server = remote), address);
}
