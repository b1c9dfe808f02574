#include "worker/move/standstill.h"

#include "base/deadline.h"
#include "link/move.h"
#include "worker/core/context.h"
#include "worker/core/outbox.h"
#include "worker/journal/captures.h"
#include "worker/memory/arena.h"
#include "worker/mirror/coherence.h"
#include "worker/sync/completion.h"
#include "worker/sync/side_lane.h"
#include "worker/transfer/inline_copy.h"
#include "worker/transfer/ring.h"

enum { POLL_US = 100, SIDE_PATIENCE_US = 1000000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held to change `wanted` and `is_parked` */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Atomic uint64_t wanted, marked; /* attempts. The first is 0 while there is none. */
static atomic_bool is_parked;
static _Atomic int64_t parked_us;
static uint64_t attempts, messages;
static bool has_fault;

void standstill_note_marker(uint64_t attempt)
{
    marked = attempt;
}

bool standstill_is_due(void)
{
    uint64_t attempt = wanted;
    return attempt && marked == attempt;
}

void standstill_park(void)
{
    pthread_mutex_lock(&lock);
    uint64_t attempt = marked;
    parked_us = pace_now_us();
    is_parked = wanted == attempt;
    while (wanted == attempt)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static void want(uint64_t attempt)
{
    pthread_mutex_lock(&lock);
    wanted = attempt;
    is_parked = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

/* Only a call can end a capture, and the client is holding those back. */
static bool await_parking(int64_t deadline)
{
    while (!is_parked && deadline_left(deadline) > 0 && !(standstill_is_due() && captures_open))
        pace_sleep(POLL_US);
    return is_parked && !captures_open;
}

/* Only a real wait makes the driver flush what kernels have printed. */
static bool finish_sending(int64_t deadline)
{
    uint32_t cursor = 0;
    has_fault = false;
    for (const struct object *context; (context = object_next_context(&cursor));) {
        context_enter((CUcontext)context->raw);
        has_fault |= driver.cuCtxSynchronize() != CUDA_SUCCESS;
    }
    if (arena_is_open())
        arena_await_unmapped();
    for (;; pace_sleep(POLL_US)) {
        bool is_idle = ring_all_idle();
        completion_sweep();
        messages = outbox_flush();
        if (is_idle && !inline_copy_is_pending())
            return true;
        if (deadline_left(deadline) == 0)
            return false;
    }
}

bool standstill_begin(struct lane *move_lane, int64_t patience_us)
{
    uint64_t attempt = ++attempts;
    want(attempt);
    int64_t deadline = deadline_in(patience_us);
    if (move_signal(move_lane, MOVE_HOLD_CALLS, attempt, 0) < 0 || !await_parking(deadline) ||
        !finish_sending(deadline) || move_signal(move_lane, MOVE_HOLD_SIDE, attempt, messages) < 0)
        return false;
    for (deadline = deadline_in(SIDE_PATIENCE_US); !side_lane_is_paused(attempt); pace_sleep(POLL_US))
        if (deadline_left(deadline) == 0)
            return false;
    return coherence_hand_over(&(struct coherence_counts){0}) && standstill_holds();
}

int64_t standstill_since_us(void)
{
    return parked_us;
}

bool standstill_has_fault(void)
{
    return has_fault;
}

bool standstill_holds(void)
{
    return outbox_flush() == messages;
}

void standstill_end(struct lane *move_lane)
{
    context_enter(NULL);
    if (!wanted)
        return;
    want(0);
    move_signal(move_lane, MOVE_RELEASE, attempts, 0);
}
