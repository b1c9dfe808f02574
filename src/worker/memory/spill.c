#include "worker/memory/spill.h"

#include "account/spill.h"
#include "base/pace.h"
#include "worker/core/activity.h"
#include "worker/memory/heat.h"
#include "worker/memory/placement.h"
#include "worker/memory/stash.h"

#include <sys/param.h>

enum {
    REVIEW_US = 10000,
    REVIEW_REST = 50, /* after a review that finds nothing to do, in units of its own time */
    ROUND_US = 250000,
    ROUND_REST = 4,
    /* Without a safe point, calls are held back for a pause after every nine. Each time that the device's work outlasts
     * the pause, the next is doubled. */
    FIRST_PAUSE_US = 100000,
    LONGEST_PAUSE_US = 6400000,
    PAUSE_REST = 9,
    /* Room that has been cleared is left alone this long, for the call that has asked for it. */
    CLEARED_REST_US = 100000,
};

static int64_t rest_ends;
static int64_t pause_us, pause_begins; /* `pause_us` is 0 while no move is due */

static atomic_bool is_requested;   /* by some thread, until it has its answer */
static _Atomic uint64_t requested; /* the bytes, until the dispatcher has answered */
static atomic_bool is_cleared;     /* written before `requested` goes back to 0 */
static int64_t request_ends;

/* Only the dispatcher starts helpers, and a helper's work is noted before it ends. So helpers are looked at first. */
static bool is_safe(bool is_helped)
{
    return !is_helped && !activity_poll(true);
}

static void plan_pause(int64_t length_us)
{
    pause_us = length_us;
    pause_begins = pace_now_us() + PAUSE_REST * pause_us;
}

static void review(void)
{
    int64_t since = pace_now_us();
    if (since < rest_ends || !heat_take_stir())
        return;
    if (placement_could_improve(PLACEMENT_BY_HEAT))
        plan_pause(FIRST_PAUSE_US);
    else
        rest_ends = since + MAX(REVIEW_US, REVIEW_REST * (pace_now_us() - since));
}

static bool holds_to_improve(bool is_helped)
{
    if (!pause_us)
        review();
    if (!pause_us)
        return false;
    int64_t now = pace_now_us();
    if (is_safe(is_helped)) {
        placement_improve(PLACEMENT_BY_HEAT, now + ROUND_US);
        rest_ends = pace_now_us() + MAX(REVIEW_US, ROUND_REST * (pace_now_us() - now));
        pause_us = 0;
        return false;
    }
    if (now >= pause_begins + pause_us)
        plan_pause(MIN(2 * pause_us, LONGEST_PAUSE_US));
    return now >= pause_begins;
}

static bool holds_to_clear(bool is_helped)
{
    uint64_t bytes = requested;
    bool is_possible = !stash_is_out();
    if (!request_ends) {
        request_ends = pace_now_us() + LONGEST_PAUSE_US;
        is_possible = is_possible && placement_could_clear(bytes);
    }
    bool safe = is_possible && is_safe(is_helped);
    if (is_possible && !safe && pace_now_us() < request_ends)
        return true;
    is_cleared = safe && placement_clear(bytes);
    rest_ends = MAX(rest_ends, pace_now_us() + CLEARED_REST_US);
    pause_us = request_ends = 0;
    requested = 0;
    return false;
}

bool spill_holds_calls(bool is_helped, bool may_improve)
{
    heat_listens = true;
    if (requested)
        return holds_to_clear(is_helped);
    if (may_improve && !stash_is_out())
        return holds_to_improve(is_helped);
    pause_us = 0;
    return false;
}

/* Half of the reservation is the reach, so that what is in use fits beside what the launch brings. */
void spill_before_launch(const void *packed, size_t size, const atomic_int *helping)
{
    static int64_t patience_us = FIRST_PAUSE_US, own_rest_ends, owed_until;
    static uint64_t reach;
    reach = reach ? reach : account_spill_room().memory / 2;
    if (!heat_foresee(packed, size, reach) || pace_now_us() < own_rest_ends)
        return;
    int64_t since = pace_now_us();
    if (!placement_could_improve(PLACEMENT_FOR_LAUNCH)) {
        own_rest_ends = since + REVIEW_REST * (pace_now_us() - since);
        return;
    }
    while (!is_safe(*helping)) {
        if (pace_now_us() - since >= patience_us) {
            own_rest_ends = pace_now_us() + PAUSE_REST * patience_us;
            patience_us = MIN(2 * patience_us, LONGEST_PAUSE_US);
            return;
        }
        pace_sleep(pace_nap_us(since));
    }
    patience_us = FIRST_PAUSE_US;
    since = pace_now_us();
    placement_improve(PLACEMENT_FOR_LAUNCH, since + ROUND_US);
    /* Rests add up, and are taken only beyond the length of a round. A program's next phase often brings new arrays
     * soon after, and its atomics must not go to the host because a short move has just been made. */
    owed_until = MAX(owed_until, since) + (1 + ROUND_REST) * (pace_now_us() - since);
    own_rest_ends = owed_until - ROUND_US;
}

bool spill_is_pending(void)
{
    return pause_us || requested;
}

bool spill_request_room(uint64_t bytes)
{
    if (atomic_exchange(&is_requested, true))
        return false;
    requested = bytes;
    return true;
}

enum spill_answer spill_answer(void)
{
    if (requested)
        return SPILL_NONE_YET;
    enum spill_answer answer = is_cleared ? SPILL_CLEARED : SPILL_REFUSED;
    is_requested = false;
    return answer;
}
