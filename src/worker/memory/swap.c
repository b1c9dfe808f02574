#include "worker/memory/swap.h"

#include "account/peers.h"
#include "base/log.h"
#include "base/pace.h"
#include "base/text.h"
#include "profile/clock.h"
#include "worker/checkpoint/checkpoint.h"
#include "worker/core/activity.h"
#include "worker/memory/arena.h"
#include "worker/memory/spill.h"
#include "worker/memory/stash.h"
#include "worker/profile/timing.h"

#include <sys/param.h>
#include <unistd.h>

enum {
    /* Calls are held back for this long at first, and then let through for twice as long. Each time that the device's
     * work outlasts the pause, the next is doubled. */
    FIRST_PAUSE_US = 100000,
    LONGEST_PAUSE_US = 6400000,
    POLL_US = 500,
    RETRY_US = 100000,
    ATTENDED_NAP_US = 20000,
    CALM_NAP_US = 250000,
    /* Host memory that must go is freed in idle moments for this long. Then calls are held back for the rest. */
    SURPLUS_US = 1000000,
};

static atomic_int helping; /* helpers that run a call, but for those that wait for room */
static _Thread_local bool is_dispatcher;

/* The present order's pause, and the time after it in which calls pass. `pause_us` is 0 while there is no order. */
static int64_t pause_us, pause_ends, reprieve_ends;
static int64_t left_at_ns;
static int64_t fetching_us;  /* spent on bringing back what is out */
static bool may_prefetch;    /* the driver has not refused it the memory since it left */
static int64_t surplus_ends; /* 0 while no host memory must go */
static bool has_returned;    /* in this reprieve, which must then run its course */

void swap_begin_helping(void)
{
    helping++;
}

void swap_end_helping(void)
{
    helping--;
}

static bool is_quiet(void)
{
    return !activity_poll(false) && !helping;
}

static void begin_pause(int64_t length_us)
{
    pause_us = length_us;
    pause_ends = pace_now_us() + pause_us;
    reprieve_ends = pause_ends + 2 * pause_us;
    has_returned = false;
}

static void swap_out(void)
{
    struct swap_slot *slot = account_swap_slot();
    slot->moving = true;
    int64_t since = pace_now_us();
    left_at_ns = clock_now_ns();
    uint64_t ahead = slot->host, bytes = stash_save();
    slot->out_us = (uint32_t)(pace_now_us() - since);
    account_note_swapped(bytes);
    slot->unable = !bytes;
    surplus_ends = fetching_us = 0;
    may_prefetch = true;
    slot->moving = false;
    log_debug("worker %d has swapped out %s in %.3f s, and had %s of host memory ahead.", getpid(), SIZE_TEXT(bytes),
              slot->out_us / 1e6, SIZE_TEXT(ahead));
    /* The lease's other workers get a whole pause in which to follow. After a failure, calls go on for a long while. */
    begin_pause(bytes ? pause_us : LONGEST_PAUSE_US);
    if (!bytes) {
        pause_ends = 0;
        has_returned = true;
    }
}

/* ---- The host memory between swaps */

/* A rank keeps none, and holds back its calls at once to free it. While it spins it could not, and the peer that it
 * spins for may be waiting for a swap that needs this memory. */
static bool must_free_host(void)
{
    uint64_t held = account_swap_slot()->host;
    return held && (account_has_ranks() || (!account_swap_terms()->keeps_host && held > account_host_share()));
}

static void free_host(bool is_quiet)
{
    while (must_free_host() && stash_free_some(is_quiet))
        continue;
}

/* Follows the allowance as far as that needs no idle moment. Returns whether calls must be held back to make one. */
static bool follow_allowance(void)
{
    if (!must_free_host()) {
        surplus_ends = 0;
        uint64_t share = account_host_share();
        if (share > account_swap_slot()->host && !account_has_ranks())
            stash_grow(share);
        return false;
    }
    if (!surplus_ends)
        surplus_ends = pace_now_us() + (account_has_ranks() ? 0 : SURPLUS_US);
    if (pace_now_us() < surplus_ends)
        return false;
    free_host(false);
    return must_free_host();
}

bool swap_use_idle_moment(void)
{
    if (!account_swap_slot()->host || stash_is_out() || account_swap_terms()->evicted || !is_quiet())
        return false;
    return must_free_host() ? stash_free_some(true) : stash_pin_some();
}

/* ---- Orders */

bool swap_holds_calls(void)
{
    const struct swap_terms *terms = account_swap_terms();
    is_dispatcher = true;
    if (terms->spills && spill_holds_calls(helping, !terms->evicted))
        return true;
    bool evicted = terms->evicted && (stash_is_out() || stash_has_any());
    bool trims = !evicted && !stash_is_out() && follow_allowance();
    if (!evicted && !trims) {
        pause_us = 0;
        return false;
    }
    if (!pause_us || pace_now_us() >= reprieve_ends)
        begin_pause(pause_us ? MIN(2 * pause_us, LONGEST_PAUSE_US) : FIRST_PAUSE_US);
    if (!stash_is_out() && !has_returned && is_quiet()) {
        if (trims) {
            free_host(true);
            return false;
        }
        swap_out();
    }
    return pace_now_us() < pause_ends;
}

/* Returns whether it has copied a batch. It sets `moving` before it looks for a freeze, so that a checkpoint's restore
 * either stops it or waits for it. */
static bool prefetch(void)
{
    struct swap_slot *slot = account_swap_slot();
    if (account_must_drop_prefetched()) {
        stash_drop_prefetched();
        slot->prefetched = 0;
    }
    if (!account_swap_terms()->prefetch_limit || !stash_is_out() || checkpoint_is_out() || !may_prefetch)
        return false;
    uint64_t bytes = stash_next_batch_size();
    if (!bytes || !account_charge_prefetch(bytes))
        return false;
    slot->moving = true;
    int64_t since = pace_now_us();
    bool has_fetched = !account_is_frozen(0) && (may_prefetch = stash_prefetch());
    fetching_us += pace_now_us() - since;
    slot->prefetched = stash_prefetched();
    slot->moving = false;
    return has_fetched;
}

/* A dispatcher that waits still gives up its memory when told to, or two that wait for each other's would never end.
 * Every wait of its ends in swap_bring_back, which completes a prefetch. */
static void nap(int64_t microseconds)
{
    if (is_dispatcher) {
        activity_poll(false);
        swap_holds_calls();
        swap_use_idle_moment();
        if (prefetch())
            return;
    }
    pace_sleep(microseconds);
}

static bool ask(struct shortage shortage)
{
    int64_t since = pace_now_us();
    while (!account_ask(shortage))
        nap(POLL_US);
    enum answer answer;
    while ((answer = account_answer()) == ANSWER_NONE_YET)
        nap(pace_now_us() - since < RETRY_US || account_swap_terms()->prefetch_limit ? POLL_US : 10 * POLL_US);
    return answer == ANSWER_GRANTED;
}

void swap_bring_back(void)
{
    struct swap_slot *slot = account_swap_slot();
    while (stash_is_out()) {
        uint64_t bytes = slot->swapped, ahead = slot->prefetched;
        checkpoint_want_back();
        if (!account_charge_return()) {
            ask((struct shortage){0});
            continue;
        }
        slot->moving = true;
        int64_t since = pace_now_us();
        bool is_back = checkpoint_restore(bytes) && stash_restore();
        slot->in_us = (uint32_t)(fetching_us += pace_now_us() - since);
        account_note_swapped(is_back ? 0 : bytes);
        slot->moving = false;
        has_returned = is_back;
        if (is_back && account_has_ranks())
            free_host(is_quiet());
        if (is_back) {
            timing_note_swapped(left_at_ns);
            log_debug("worker %d has swapped in %s in %.3f s, and had prefetched %s.", getpid(), SIZE_TEXT(bytes),
                      slot->in_us / 1e6, SIZE_TEXT(ahead));
        }
        /* Programs that do not use Yonder may have taken the memory. All that can be done then is to wait for it. */
        if (!is_back && !ask((struct shortage){.is_physical = true}))
            nap(RETRY_US);
    }
}

void swap_before_launch(const void *packed, size_t size)
{
    const struct swap_terms *terms = account_swap_terms();
    if (terms->spills && !terms->evicted)
        spill_before_launch(packed, size, &helping);
}

int64_t swap_nap_us(void)
{
    if (!arena_is_open())
        return -1;
    const struct swap_terms *terms = account_swap_terms();
    if ((terms->evicted && !stash_is_out()) || spill_is_pending())
        return 2 * POLL_US;
    return terms->attended || terms->spills ? ATTENDED_NAP_US : CALM_NAP_US;
}

/* A helper counts as one until its request stands, so that the memory cannot be swapped out before that is seen. */
static bool spill_for(uint64_t bytes)
{
    while (!spill_request_room(bytes)) {
        helping -= !is_dispatcher;
        nap(POLL_US);
        helping += !is_dispatcher;
    }
    helping -= !is_dispatcher;
    enum spill_answer answer;
    while ((answer = spill_answer()) == SPILL_NONE_YET)
        nap(POLL_US);
    helping += !is_dispatcher;
    if (is_dispatcher)
        swap_bring_back();
    return answer == SPILL_CLEARED;
}

/* No call that a helper tries again touches the arena, so it need not wait for that to come back. */
bool swap_make_room(struct shortage shortage)
{
    if (shortage.is_beyond)
        return arena_is_open() && spill_for(shortage.bytes);
    if (!account_may_ask())
        return false;
    helping -= !is_dispatcher;
    bool granted = ask(shortage);
    helping += !is_dispatcher;
    if (is_dispatcher)
        swap_bring_back();
    return granted;
}
