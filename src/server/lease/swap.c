#include "server/lease/swap.h"

#include "base/deadline.h"
#include "base/log.h"
#include "base/saturate.h"
#include "base/text.h"
#include "server/lease/lending.h"

#include <inttypes.h>
#include <sys/param.h>

/* Times are in microseconds. */
enum {
    /* A lease that is at work keeps the device for a turn: a second for each GiB that would have to move, so that even
     * a slow bus spends a small part of the time on swapping. One that pauses for PAUSE_US has given up its turn. */
    SHORTEST_TURN_US = 2000000,
    TURN_BYTES_A_US = 1024,
    PAUSE_US = 250000,
    /* Room that a lease has been given and has not used is taken back after the first if another waits, and else after
     * the second. */
    GRANT_US = 100000,
    SPARE_GRANT_US = 1000000,
    /* A lease that has left stays out this long, so that the one that it has left for is first to the driver. */
    LINGER_US = 20000,
    OVERDUE_US = 3000000,
    SUSPENSION_US = 15000000,
    REPORT_US = 10000000,
    /* What a grant has beyond the question, if it can, so that many small allocations need few questions. */
    EXTRA_BYTES = 256 << 20,
    EXTRA_FIXED_BYTES = 8 << 20,
    /* This many leases pin their host memory ahead. Pinning can take longer than a swap out and a swap in together, so
     * one would fall behind. Each stays chosen for a while, since every request that a lease serves changes the order.
     */
    MOST_CHOSEN = 2,
    CHOICE_US = 10000000,
};

/* One review of one device. */
struct review {
    struct lease_table *table;
    unsigned device;
    int64_t now;
    bool is_overcommitted;
    unsigned questions; /* that are open */
    bool has_head;      /* a question waits for room that is on its way, which later ones must not take */
    bool has_departure; /* a lease is copying all its memory out, so room will be free within the time of a copy */
    const struct lease *prefetcher; /* the lease that may fill the room that is free meanwhile, or null */
};

/* Only a lease with one device can be swapped. */
#define FOR_EACH_LEASE(each, review)                                                                                   \
    for (struct lease *each = NULL; ((each) = lease_table_next((review)->table, (review)->device, true, each));)

/* ---- Limits */

/* A footprint that is read after this counts all that the workers have charged under the old limits. */
static void set_room(struct lease *lease, uint64_t room, uint64_t fixed_room)
{
    struct residence *residence = &lease->residence;
    residence->is_limited = true;
    lease->account->swap.fixed_limit = residence->fixed_room = fixed_room;
    lease->account->swap.resident_limit = residence->room = room;
}

static void take_back_room(struct lease *lease)
{
    set_room(lease, account_resident(lease->account), account_fixed(lease->account));
}

static void set_prefetch_room(struct lease *lease, uint64_t bytes)
{
    lease->account->swap.prefetch_limit = lease->residence.prefetch_room = bytes;
}

static void lift_limits(struct lease *lease)
{
    struct residence *residence = &lease->residence;
    residence->is_limited = false;
    residence->room = residence->fixed_room = 0;
    lease->account->swap.resident_limit = lease->account->swap.fixed_limit = UINT64_MAX;
}

void swap_admit(struct lease *lease)
{
    set_room(lease, 0, 0);
}

void swap_adopt(struct lease *lease)
{
    lease->residence.is_rank = lease->account->has_ranks;
    if (lease->account->swap.resident_limit != UINT64_MAX)
        take_back_room(lease);
}

/* Leases with no reservation can also pass the device's size without the server's doing, with managed memory. That
 * alone is no reason to swap. Nor are reservations that fit but for their contexts, which are only estimated: those
 * leases run together until the driver has no room. */
static bool is_overcommitted(const struct review *review)
{
    struct footprint total = lending_total(review->table, review->device);
    uint64_t memory = review->table->config->inventory.devices[review->device].memory;
    struct occupancy all = lease_table_occupancy(review->table, review->device, NULL);
    bool has_lent = total.swapped || all.reserved > memory, has_unreserved = false;
    FOR_EACH_LEASE (lease, review) {
        has_lent |= lease->residence.is_limited || lease->residence.question.growth;
        has_unreserved |= !lease->claims[0].memory;
    }
    return has_lent && total.need + (has_unreserved ? occupancy_set_aside(&all) : 0) > memory;
}

static void admit_rank(const struct review *review, struct lease *lease)
{
    struct residence *residence = &lease->residence;
    bool has_other = false;
    FOR_EACH_LEASE (other, review)
        has_other |= other->residence.is_rank || other->request.has_peers;
    residence->is_rank = true;
    if (has_other && review->is_overcommitted && !footprint_of(lease).is_firm &&
        !lending_ranks_fit(review->table, review->device, 0)) {
        residence->is_rank = false;
        residence->is_misfit = true;
    }
}

/* A lease that turns out to be one of several ranks is from then on like one that was admitted as such. That must wait
 * while others have been promised its memory, and until then it takes turns with those. */
static void keep_ranks(const struct review *review)
{
    FOR_EACH_LEASE (lease, review) {
        const struct residence *residence = &lease->residence;
        if (lease->account->has_ranks && !residence->is_rank && !residence->is_misfit)
            admit_rank(review, lease);
        if (residence->is_rank && !review->is_overcommitted && !residence->evicted_at && !footprint_of(lease).swapped)
            lease->request.has_peers = true;
    }
}

static void set_limits(const struct review *review)
{
    FOR_EACH_LEASE (lease, review) {
        const struct residence *residence = &lease->residence;
        int64_t age = review->now - residence->granted_at;
        /* While a lease leaves, one of its workers may have to come back for another's work to end. */
        bool is_leaving = residence->evicted_at && !residence->left_at;
        if (!review->is_overcommitted || footprint_of(lease).is_firm)
            lift_limits(lease);
        else if (!residence->is_limited || (!is_leaving && age >= (review->questions ? GRANT_US : SPARE_GRANT_US)))
            take_back_room(lease);
    }
    FOR_EACH_LEASE (lease, review) {
        if (!lease->residence.is_limited || lease->claims[0].memory)
            continue;
        uint64_t need = footprint_of(lease).need, reach = lending_reach(lease);
        lease->account->terms[0].limit = MAX(need, reach);
    }
}

/* ---- Orders */

static void order_out(struct lease *lease)
{
    struct residence *residence = &lease->residence;
    residence->is_wanted_out = true;
    if (!residence->evicted_at)
        residence->evicted_at = deadline_in(0);
}

static void end_order(struct residence *residence)
{
    residence->evicted_at = residence->left_at = 0;
    residence->is_suspending = residence->has_host_room = false;
}

static bool is_late(const struct review *review, const struct lease *lease, int64_t limit_us)
{
    const struct residence *residence = &lease->residence;
    return residence->evicted_at && review->now - MAX(residence->evicted_at, residence->moved_at) >= limit_us;
}

/* A lease that waits for host memory is not to blame, and ordering others out in its place would only need more. */
static bool is_overdue(const struct review *review, const struct lease *lease)
{
    return !lease_awaits_host(lease) && is_late(review, lease, OVERDUE_US);
}

static void follow_order(struct review *review, struct lease *lease)
{
    struct residence *residence = &lease->residence;
    struct footprint footprint = footprint_of(lease);
    if (residence->evicted_at && !residence->left_at && !footprint.movable) {
        residence->left_at = review->now;
        residence->swaps += footprint.swapped != 0;
        review->table->counters.swaps += footprint.swapped != 0;
        if (residence->is_limited)
            take_back_room(lease);
        log_info("lease %" PRId64 " has %s swapped out.", lease->id, SIZE_TEXT(footprint.swapped));
    }
    if (residence->left_at ? review->now - residence->left_at >= LINGER_US
                           : residence->is_suspending && is_late(review, lease, SUSPENSION_US))
        end_order(residence);
    /* Others get its room as fast as it leaves. The order stands until the end, though they may need less. */
    bool is_departing = residence->evicted_at && !residence->left_at && account_is_departing(lease->account);
    if (is_departing && residence->is_limited)
        take_back_room(lease);
    review->has_departure |= is_departing;
    residence->is_wanted_out = residence->is_suspending || residence->left_at || is_departing;
}

const char *swap_suspend(struct lease *lease)
{
    struct footprint footprint = footprint_of(lease);
    struct residence *residence = &lease->residence;
    if (lease->devices.count != 1)
        return "cannot swap a lease with several devices";
    if (lease->request.has_peers)
        return "cannot swap a lease whose run has devices on other servers, or whose NCCL has other ranks";
    if (!lease->table->config->swap_size)
        return "does not swap, since its swap-size is 0";
    if (!footprint.movable)
        return footprint.swapped ? NULL : "finds no memory in this lease that can be swapped";
    if (!residence->evicted_at && !lending_has_host_room(lease->table, lease->claims[0].device, footprint.movable))
        return "has too little of its swap-size left for this lease";
    if (residence->left_at)
        end_order(residence);
    residence->is_suspending = true;
    order_out(lease);
    lease->table->on_change(lease->table->context);
    return NULL;
}

static void suspend_if_idle(struct lease *lease)
{
    double after = lease->table->config->suspend_after;
    const struct residence *residence = &lease->residence;
    if (after && !residence->evicted_at && !lease_is_stuck(lease) && !residence->question.is_open &&
        (double)lending_idle_us(lease) / 1e6 >= after)
        swap_suspend(lease);
}

/* ---- Choosing who leaves */

static bool could_leave(const struct review *review, const struct lease *lease, const struct lease *asker)
{
    struct footprint footprint = footprint_of(lease);
    if (lease == asker || footprint.is_firm || !footprint.movable)
        return false;
    if (lease->residence.evicted_at)
        return true;
    return (!asker->residence.question.idle_only || lending_idle_us(lease) >= LENDING_IDLE_US) &&
           (review->is_overcommitted || lending_has_host_room(review->table, review->device, footprint.movable));
}

static bool has_turn(const struct review *review, const struct lease *lease)
{
    int64_t length = MAX(SHORTEST_TURN_US, (int64_t)(footprint_of(lease).movable / TURN_BYTES_A_US));
    return lease->residence.turn_began && review->now - lease->residence.turn_began < length;
}

static bool may_leave_now(const struct review *review, const struct lease *lease, const struct lease *asker)
{
    enum priority own = lease->request.priority, other = asker->request.priority;
    return lending_idle_us(lease) >= PAUSE_US || own < other || (own == other && !has_turn(review, lease));
}

/* Those that are leaving already come first, then the longest idle, the lower priority, and the oldest turn. */
static bool leaves_sooner(const struct lease *a, const struct lease *b)
{
    int64_t idle_a = lending_idle_us(a), idle_b = lending_idle_us(b);
    if (!a->residence.evicted_at != !b->residence.evicted_at)
        return a->residence.evicted_at;
    if (idle_a >= PAUSE_US || idle_b >= PAUSE_US)
        return idle_a > idle_b;
    if (a->request.priority != b->request.priority)
        return a->request.priority < b->request.priority;
    return a->residence.turn_began < b->residence.turn_began;
}

static struct lease *choose_victim(const struct review *review, const struct lease *asker)
{
    struct lease *victim = NULL;
    FOR_EACH_LEASE (lease, review)
        if (!lease->residence.is_wanted_out && could_leave(review, lease, asker) &&
            (lease->residence.evicted_at || may_leave_now(review, lease, asker)) &&
            (!victim || leaves_sooner(lease, victim)))
            victim = lease;
    return victim;
}

/* What the lease would free by leaving, and by giving back room that it has not used. */
static uint64_t yield_of(const struct review *review, const struct lease *lease, const struct lease *asker)
{
    struct footprint footprint = footprint_of(lease);
    if (lease == asker || footprint.is_firm || is_overdue(review, lease))
        return 0;
    return saturating_sub(footprint.resident, footprint.used - footprint.swapped) +
           (could_leave(review, lease, asker) ? footprint.movable : 0);
}

/* Orders leases out until `lack` bytes are on their way, as far as their turns allow. A lease that is overdue keeps its
 * order, but is not counted on. */
static void make_room(const struct review *review, const struct lease *asker, uint64_t lack)
{
    FOR_EACH_LEASE (lease, review) {
        struct footprint each = footprint_of(lease);
        if (lease->residence.is_wanted_out)
            lack = saturating_sub(lack, yield_of(review, lease, asker));
        else if (lease != asker && !each.is_firm && !lease->residence.evicted_at)
            lack = saturating_sub(lack, saturating_sub(each.resident, each.used - each.swapped));
    }
    for (struct lease *victim; lack && (victim = choose_victim(review, asker));) {
        order_out(victim);
        lack = saturating_sub(lack, is_overdue(review, victim) ? 0 : footprint_of(victim).movable);
    }
}

/* ---- Choosing who pins host memory ahead */

/* A rank could not give the memory back while it spins, perhaps for a peer whose swap needs it. */
static bool may_be_chosen(const struct review *review, const struct lease *lease)
{
    struct footprint footprint = footprint_of(lease);
    return review->is_overcommitted && !footprint.is_firm && footprint.movable && !lease->residence.evicted_at &&
           !lease->residence.is_rank;
}

/* Adds one lease at most, so that the times of choosing give the order in which they get host memory. */
static void choose_ahead(const struct review *review)
{
    struct lease *next = NULL;
    FOR_EACH_LEASE (lease, review)
        if (!lease->residence.chosen_at && may_be_chosen(review, lease) && !lease_is_stuck(lease) &&
            (!next || leaves_sooner(lease, next)))
            next = lease;
    unsigned chosen = 0;
    FOR_EACH_LEASE (lease, review) {
        int64_t *chosen_at = &lease->residence.chosen_at;
        if (*chosen_at && (!may_be_chosen(review, lease) ||
                           (next && review->now - *chosen_at >= CHOICE_US && leaves_sooner(next, lease))))
            *chosen_at = 0;
        chosen += *chosen_at != 0;
    }
    if (next && chosen < MOST_CHOSEN)
        next->residence.chosen_at = review->now;
}

/* ---- Questions */

static void answer(struct review *review, struct lease *lease, bool granted)
{
    struct question *question = &lease->residence.question;
    struct swap_slot *slot = &lease->account->slots[question->slot].swap;
    slot->granted = granted;
    slot->answered = question->number;
    *question = (struct question){.slot = question->slot, .is_visited = true};
    review->questions--;
}

/* A lease with no reservation has been promised only what it has, so whether it may grow is settled at once. */
static void consider_growth(struct review *review, struct lease *lease)
{
    struct question *question = &lease->residence.question;
    const struct shortage *shortage = &question->shortage;
    if (lease->claims[0].memory || (!shortage->bytes && lease->account->slots[question->slot].swap.swapped))
        return;
    uint64_t growth = shortage->is_resident ? 0 : shortage->bytes;
    uint64_t memory = review->table->config->inventory.devices[review->device].memory;
    struct occupancy all = lease_table_occupancy(review->table, review->device, NULL);
    uint64_t taken = lending_total(review->table, review->device).need + occupancy_set_aside(&all);
    bool fits = !shortage->is_physical && taken + growth <= memory;
    bool is_within_room = !shortage->is_physical && lease_memory_used(lease, 0) + growth <= footprint_of(lease).need;
    question->idle_only = !lease->residence.is_limited;
    if (fits || is_within_room ||
        (!footprint_of(lease).is_firm && lending_allows_growth(lease, growth, question->idle_only) &&
         (!shortage->is_fixed || lending_allows_fixed(lease, account_fixed(lease->account) + shortage->bytes))))
        question->growth = growth;
    else
        answer(review, lease, false);
}

static void take_question(struct review *review, struct lease *lease)
{
    struct question *question = &lease->residence.question;
    question->is_visited = false;
    if (question->is_open && lease->account->slots[question->slot].swap.question != question->number)
        *question = (struct question){0}; /* its worker has died */
    review->questions += question->is_open;
    for (unsigned i = 1; !question->is_open && i <= lease->reading_count; i++) {
        unsigned index = (question->slot + i) % lease->reading_count;
        const struct swap_slot *slot = &lease->account->slots[index].swap;
        unsigned number = slot->question;
        if (!lease->readings[index] || number == slot->answered)
            continue;
        uint64_t bytes = slot->asked_bytes;
        *question = (struct question){
            .is_open = true,
            .slot = index,
            .number = number,
            .shortage = {MIN(bytes, 1ULL << 50), slot->asked_fixed, slot->asked_resident, slot->asked_physical, false},
            .asked_at = review->now,
        };
        review->questions++;
        consider_growth(review, lease);
        break;
    }
    /* To wait for memory is not to be idle. */
    if (question->is_open)
        lease->active_at = review->now;
}

static void report(const struct review *review, struct lease *lease, const char *cause)
{
    struct question *question = &lease->residence.question;
    if (question->is_reported || review->now - question->asked_at < REPORT_US)
        return;
    question->is_reported = true;
    log_warn("lease %" PRId64 " waits for memory, since %s. It goes on when they free some, or end.", lease->id, cause);
}

static void grant(struct review *review, struct lease *lease, uint64_t room, uint64_t fixed, uint64_t spare)
{
    struct residence *residence = &lease->residence;
    struct footprint own = footprint_of(lease);
    if (residence->is_limited) {
        uint64_t extra = review->questions > 1 ? 0 : MIN(spare, EXTRA_BYTES), reserved = lease->claims[0].memory;
        if (!reserved && !lending_allows_growth(lease, residence->question.growth + extra, false))
            extra = 0;
        if (fixed > own.fixed && lending_allows_fixed(lease, fixed + EXTRA_FIXED_BYTES))
            fixed += EXTRA_FIXED_BYTES;
        room = MAX(room + extra, own.resident);
        set_room(lease, reserved ? MIN(room, reserved) : room, MAX(fixed, own.fixed));
    }
    if (own.swapped || !own.movable || (residence->question.shortage.is_physical && !has_turn(review, lease)))
        residence->turn_began = review->now;
    residence->granted_at = review->now;
    residence->swaps_at_grant = review->table->counters.swaps;
    answer(review, lease, true);
}

/* The bus carries a copy each way at once. So while others leave for it, a lease may begin to come back. */
static void allow_prefetch(struct review *review, struct lease *lease)
{
    struct residence *residence = &lease->residence;
    struct footprint own = footprint_of(lease);
    if (!review->has_departure || !residence->is_limited || !own.swapped || own.contexts_out ||
        residence->question.shortage.is_physical)
        return;
    take_back_room(lease);
    struct footprint total = lending_total(review->table, review->device);
    uint64_t memory = review->table->config->inventory.devices[review->device].memory;
    uint64_t spare = saturating_sub(memory, total.resident + total.contexts);
    set_prefetch_room(lease, MIN(residence->prefetch_room + spare, own.swapped));
    review->prefetcher = lease;
}

static void serve(struct review *review, struct lease *lease)
{
    struct residence *residence = &lease->residence;
    const struct question *question = &residence->question;
    const struct shortage *shortage = &question->shortage;
    struct footprint own = footprint_of(lease), total = lending_total(review->table, review->device);
    /* A lease that is leaving for another's sake gets nothing until it has left, unless that is overdue. */
    if (residence->is_wanted_out && !residence->is_suspending && !is_overdue(review, lease))
        return;
    uint64_t fixed = account_fixed(lease->account) + (shortage->is_fixed ? shortage->bytes : 0);
    if (residence->is_limited && !lending_allows_fixed(lease, fixed)) {
        if (lease->claims[0].memory)
            report(review, lease, "it asks for some that cannot be swapped, and older leases may need that");
        else
            answer(review, lease, false);
        return;
    }
    /* All the lease's workers get room together, since their work may depend on each other's. */
    uint64_t room = own.used + (shortage->is_resident ? 0 : shortage->bytes);
    if (lease->claims[0].memory)
        room = MIN(room, MAX(lease->claims[0].memory, own.used));
    uint64_t memory = review->table->config->inventory.devices[review->device].memory;
    uint64_t more = residence->is_limited ? saturating_sub(room, own.resident) : 0, obtainable = 0;
    uint64_t lack = more ? saturating_sub(total.resident + total.contexts + more, memory) : 0;
    bool has_overdue = false;
    FOR_EACH_LEASE (other, review) {
        obtainable += yield_of(review, other, lease);
        has_overdue |= other != lease && is_overdue(review, other);
    }
    /* The contexts are only estimated. Once nothing else can leave, it is for the driver to say whether there is room.
     */
    if (lack > obtainable && total.resident + more <= memory + obtainable)
        lack = obtainable;
    /* A swap that has ended since the last grant may have ended after the driver's refusal, so the lease tries again.
     */
    if (!lack && shortage->is_physical && review->table->counters.swaps == residence->swaps_at_grant) {
        if (!obtainable) {
            answer(review, lease, false);
            return;
        }
        lack = 1;
    }
    if (more && review->has_head && (own.swapped || !has_turn(review, lease)))
        return;
    if (!lack) {
        grant(review, lease, room, fixed, saturating_sub(memory, total.resident + total.contexts + more));
    } else if (lack > obtainable) {
        FOR_EACH_LEASE (other, review)
            other->residence.is_wanted_out |= other != lease && is_overdue(review, other);
        report(review, lease,
               has_overdue ? "other leases' work on the device does not end" : "other leases' cannot be swapped");
    } else if (!review->has_head) {
        review->has_head = true;
        make_room(review, lease, lack);
        allow_prefetch(review, lease);
        FOR_EACH_LEASE (other, review)
            if (other->residence.is_wanted_out && lease_awaits_host(other) && is_late(review, other, OVERDUE_US))
                report(review, lease, "other leases hold the host memory for the swap until their work has a break");
    }
}

/* The higher priority first, and then the older question. */
static struct lease *next_asker(const struct review *review)
{
    struct lease *first = NULL;
    FOR_EACH_LEASE (lease, review) {
        const struct question *question = &lease->residence.question;
        if (question->is_open && !question->is_visited &&
            (!first || lease->request.priority > first->request.priority ||
             (lease->request.priority == first->request.priority &&
              question->asked_at < first->residence.question.asked_at)))
            first = lease;
    }
    return first;
}

bool swap_review(struct lease_table *table, unsigned device)
{
    struct review review = {.table = table, .device = device, .now = deadline_in(0)};
    if (table->is_adopting || !lease_table_next(table, device, true, NULL))
        return false;
    FOR_EACH_LEASE (lease, &review) {
        follow_order(&review, lease);
        take_question(&review, lease);
    }
    review.is_overcommitted = is_overcommitted(&review);
    keep_ranks(&review);
    set_limits(&review);
    for (struct lease *lease; (lease = next_asker(&review));) {
        lease->residence.question.is_visited = true;
        serve(&review, lease);
    }
    FOR_EACH_LEASE (lease, &review) {
        if (!lease->residence.is_wanted_out)
            end_order(&lease->residence);
        if (lease != review.prefetcher)
            set_prefetch_room(lease, 0);
        suspend_if_idle(lease);
    }
    choose_ahead(&review);
    bool is_busy = review.is_overcommitted || review.questions;
    bool is_shared = table->config->swap_size && lease_table_occupancy(table, device, NULL).leases > 1;
    FOR_EACH_LEASE (lease, &review) {
        lease->account->swap.evicted = lease->residence.has_host_room;
        lease->account->swap.attended = is_shared;
        is_busy |= lease->residence.evicted_at || lease->account->swap.awaits_host;
    }
    return is_busy;
}
