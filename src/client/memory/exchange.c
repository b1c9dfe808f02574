#include "client/memory/exchange.h"

#include "base/pace.h"
#include "client/memory/pointer_scan.h"
#include "client/rpc/sender.h"
#include "client/state/progress.h"
#include "client/state/range.h"
#include "client/state/session.h"
#include "generated/remote.h"
#include "wire/frame.h"

#include <stdlib.h>
#include <sys/param.h>

enum { PUMP_IDLE_US = 20000 };

/* Each worker has every region. What one writes differs here from the others' twins, and so goes on to them. */
struct exchange {
    struct mirror mirror;
    struct mirror_pump pump;
    struct remote *remote;
    _Atomic uint64_t updates_sent, updates_awaited;
};

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP; /* guards the mirrors */
static pthread_cond_t work_began = PTHREAD_COND_INITIALIZER;
static atomic_bool started;

static void send_lines(struct mirror *mirror, const struct mirror_line *lines, size_t count)
{
    struct exchange *exchange = (struct exchange *)mirror;
    for (size_t i = 0; i < count; i++)
        pointer_scan(lines[i].bytes, MIRROR_LINE, MATCH_STRONG);
    sender_send_aside(exchange->remote, SIDE_MIRROR, 0, lines, count * sizeof *lines);
    exchange->updates_sent++;
}

void exchange_push(enum mirror_scope scope)
{
    if (!started)
        return;
    pthread_mutex_lock(&lock);
    FOR_EACH_REMOTE (remote)
        mirror_collect(&remote->exchange->mirror, scope);
    pthread_mutex_unlock(&lock);
}

void exchange_apply(struct remote *remote, const void *lines, size_t size)
{
    pthread_mutex_lock(&lock);
    if (started)
        mirror_apply(&remote->exchange->mirror, lines, size / sizeof(struct mirror_line));
    pthread_mutex_unlock(&lock);
}

/* Updates travel on the side lane, so calls that follow must be told to wait for them. */
CUresult exchange_await(enum call_mode mode)
{
    if (!started)
        return CUDA_SUCCESS;
    FOR_EACH_REMOTE (remote) {
        struct exchange *exchange = remote->exchange;
        uint64_t sent = exchange->updates_sent;
        if (sent <= exchange->updates_awaited && mode != MODE_WAIT)
            continue;
        CUresult result =
            remote_ydAwaitUpdates_with(OPTIONS(.server = remote, .mode = mode, .wait_follows = true), sent);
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

static bool start_locked(void)
{
    FOR_EACH_REMOTE (remote) {
        if (!remote->exchange && !(remote->exchange = calloc(1, sizeof *remote->exchange)))
            return false;
        *remote->exchange = (struct exchange){.mirror.send = send_lines, .remote = remote};
    }
    return pace_start_thread("yonder-pump", pump_main, NULL) == 0;
}

CUresult exchange_add(struct remote *remote, struct span span, unsigned flags)
{
    /* The kernel's record of written pages can serve only one mirror. */
    if (session_has_several())
        flags &= ~MIRROR_CPU_WRITES;
    pthread_mutex_lock(&lock);
    started = started || start_locked();
    bool added = started && mirror_add(&remote->exchange->mirror, span.start, span.size, flags) == 0;
    pthread_mutex_unlock(&lock);
    return added ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void exchange_remove(uint64_t address)
{
    pthread_mutex_lock(&lock);
    FOR_EACH_REMOTE (remote)
        if (started)
            mirror_remove(&remote->exchange->mirror, address);
    pthread_mutex_unlock(&lock);
    /* No update may arrive late, and land in the next region at this address. */
    (void)exchange_await(MODE_BY_CLASS);
    FOR_EACH_REMOTE (remote)
        (void)remote_ydUnmirror_with(OPTIONS(.server = remote), address);
}
