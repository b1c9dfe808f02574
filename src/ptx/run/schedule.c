#include "ptx/run/schedule.h"

#include "ptx/run/collective.h"
#include "ptx/run/host.h"

#include <sched.h>
#include <string.h>

enum { PASSES_PER_YIELD = 16, NANOSECONDS_BEFORE_NEW_THREAD = 50 * 1000 * 1000 };

static void wake(struct runner *runner, unsigned index, u32 lanes)
{
    runner->warps[index].pending &= ~lanes;
    runner->states[index].ready |= lanes;
}

static void open_barrier(struct runner *runner, struct barrier *barrier)
{
    for_each_lane (index, barrier->waiting) {
        u32 lanes = runner->states[index].at_barrier;
        for_each_lane (lane, lanes) {
            runner->warps[index].threads[lane].result = barrier->true_count;
            runner->warps[index].threads[lane].flag = !barrier->any_false;
        }
        runner->states[index].at_barrier = 0;
        wake(runner, index, lanes);
    }
    *barrier = (struct barrier){0};
}

static void arrive(struct runner *runner, unsigned index, u32 lanes)
{
    const struct thread *threads = runner->warps[index].threads;
    const struct thread *leader = &threads[__builtin_ctz(lanes)];
    struct barrier *barrier = &runner->barriers[leader->first % BARRIER_COUNT];
    for_each_lane (lane, lanes) {
        barrier->true_count += threads[lane].value;
        barrier->any_false |= !threads[lane].value;
    }
    barrier->expected = leader->second;
    barrier->arrived += PTX_WARP_SIZE;
    if (leader->wait == WAIT_BARRIER) {
        barrier->waiting |= 1U << index;
        runner->states[index].at_barrier = lanes;
    } else {
        wake(runner, index, lanes);
    }
    if (barrier->expected && barrier->arrived >= barrier->expected)
        open_barrier(runner, barrier);
}

/* Of the lanes that wait to converge, wakes those that are earliest in the program, so that they catch up with the
 * others. */
static void converge(struct runner *runner, unsigned index, u32 lanes)
{
    struct thread *threads = runner->warps[index].threads;
    u32 earliest = ~0U;
    u32 group = 0;
    for_each_lane (lane, lanes) {
        if (threads[lane].first < earliest) {
            earliest = threads[lane].first;
            group = 0;
        }
        group |= (u32)(threads[lane].first == earliest) << lane;
    }
    for_each_lane (lane, group)
        threads[lane].result = group;
    wake(runner, index, group);
}

static void serve_requests(struct runner *runner, unsigned index)
{
    struct warp *warp = &runner->warps[index];
    struct warp_state *state = &runner->states[index];
    u32 converging = 0;
    for (u32 left = warp->pending & ~state->spinning & ~state->at_barrier, group; left; left &= ~group) {
        group = left & -left;
        const struct thread *leader = &warp->threads[__builtin_ctz(left)];
        if (leader->wait == WAIT_SPIN) {
            state->spinning |= group;
            continue;
        }
        if (leader->wait == WAIT_CONVERGE) {
            converging |= group;
            continue;
        }
        for_each_lane (lane, left & leader->mask)
            group |= (u32)(warp->threads[lane].wait == leader->wait && warp->threads[lane].mask == leader->mask)
                     << lane;
        if (leader->mask & warp->live & ~group)
            continue;
        if (leader->wait >= WAIT_BARRIER) {
            arrive(runner, index, group);
        } else {
            collective_complete(warp->threads, group);
            wake(runner, index, group);
        }
    }
    if (converging && !state->ready)
        converge(runner, index, converging);
}

static void wake_spinners(struct runner *runner, unsigned index)
{
    struct warp_state *state = &runner->states[index];
    u64 now = 0;
    for_each_lane (lane, state->spinning) {
        u64 until = runner->warps[index].threads[lane].value;
        if (until && !now)
            now = host_clock();
        if (until <= now) {
            state->spinning &= ~(1U << lane);
            wake(runner, index, 1U << lane);
        }
    }
}

static void check_stop(struct runner *runner)
{
    if (__atomic_load_n(&runner->block.stop, __ATOMIC_RELAXED))
        host_functions.fault(&runner->block, FAULT_STOPPED);
}

static void advance_warp(struct runner *runner, unsigned index, int resume)
{
    struct warp *warp = &runner->warps[index];
    struct warp_state *state = &runner->states[index];
    if (state->spinning)
        wake_spinners(runner, index);
    for (; state->ready; resume = true) {
        check_stop(runner);
        runner->run->entry(&runner->block, warp, state->ready, resume);
        u32 paused = warp->paused;
        warp->paused = 0;
        state->ready = paused;
        if (warp->pending)
            serve_requests(runner, index);
        if (paused)
            return;
    }
}

/* Called while a block only spins. Yields the core to whatever the block may be waiting for. That may be a block that
 * has not started, since a kernel may rely on a GPU running all its blocks at once, so after a while this starts
 * another. */
static void idle(struct runner *runner)
{
    sched_yield();
    u64 now = host_clock();
    if (!runner->spinning_since) {
        runner->spinning_since = now;
    } else if (now - runner->spinning_since > NANOSECONDS_BEFORE_NEW_THREAD) {
        runner->spinning_since = now;
        runner->run->add_thread(runner->run);
    }
}

/* Opens a barrier that every live warp has reached, if there is one. Warps that have exited count as having arrived. */
static bool open_full_barrier(struct runner *runner, unsigned live_warps)
{
    for (struct barrier *barrier = runner->barriers; barrier < runner->barriers + BARRIER_COUNT; barrier++) {
        if (barrier->waiting && barrier->arrived >= live_warps * PTX_WARP_SIZE) {
            open_barrier(runner, barrier);
            return true;
        }
    }
    return false;
}

static void start_block(struct runner *runner)
{
    for (unsigned index = 0; index < runner->warp_count; index++) {
        unsigned threads = runner->thread_count - index * PTX_WARP_SIZE;
        u32 lanes = threads < PTX_WARP_SIZE ? (1U << threads) - 1 : ~0U;
        runner->warps[index].live = lanes;
        runner->warps[index].pending = 0;
        runner->states[index] = (struct warp_state){.ready = lanes};
    }
    if (runner->run->needs.frame_stride)
        memset(runner->barriers, 0, sizeof runner->barriers);
    runner->spinning_since = 0;
}

void schedule_block(struct runner *runner)
{
    start_block(runner);
    for (uint64_t pass = 0;; pass++) {
        check_stop(runner);
        for (unsigned index = 0; index < runner->warp_count; index++)
            advance_warp(runner, index, pass != 0);

        unsigned live_warps = 0;
        struct warp_state any = {0};
        u32 pending = 0;
        for (unsigned index = 0; index < runner->warp_count; index++) {
            live_warps += runner->warps[index].live != 0;
            pending |= runner->warps[index].pending;
            any.ready |= runner->states[index].ready;
            any.spinning |= runner->states[index].spinning;
        }
        if (!live_warps)
            return;
        if (!pending && !any.ready) {
            for (unsigned index = 0; index < runner->warp_count; index++)
                runner->states[index].ready = runner->warps[index].live;
        } else if (any.spinning) {
            if (pass % PASSES_PER_YIELD == PASSES_PER_YIELD - 1)
                idle(runner);
        } else if (!any.ready && !open_full_barrier(runner, live_warps)) {
            runner_fail(runner, CUDA_ERROR_LAUNCH_FAILED,
                        "its threads wait for each other for ever. Check that every lane in the mask of a warp "
                        "operation reaches it, and that all threads reach the same barriers");
        }
    }
}
