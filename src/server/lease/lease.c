#include "server/lease/lease.h"

#include "link/core/net.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A worker whose device work has had no break for this long is not counted on to swap out. */
enum { UNBROKEN_WORK_US = 1000000 };

enum { LONGEST_HOLD_US = 1000000, RESPITE_US = 20000 };

/* What the server last read from a slot. */
struct slot_reading {
    bool is_cuda;
    int64_t read_at;
    uint64_t bytes_sent, bytes_received, round_trips;
    uint64_t busy[ACCOUNT_MAX_DEVICES];
    uint64_t work; /* see struct swap_slot */
    int64_t work_changed_at;
    struct spill_costs spilling;
};

bool lease_retake_slot(struct lease *lease, unsigned slot, enum request_kind kind)
{
    struct slot_reading *reading = slot < ACCOUNT_SLOTS && !lease->readings[slot] ? malloc(sizeof *reading) : NULL;
    if (!reading)
        return false;
    const struct account_slot *counts = &lease->account->slots[slot];
    *reading = (struct slot_reading){kind == REQUEST_CUDA,
                                     deadline_in(0),
                                     counts->bytes_sent,
                                     counts->bytes_received,
                                     counts->round_trips,
                                     {0},
                                     0,
                                     0,
                                     {0}};
    for (unsigned i = 0; i < lease->devices.count; i++)
        reading->busy[i] = account_busy_us(counts, i, reading->read_at);
    lease->readings[slot] = reading;
    if (slot >= lease->reading_count)
        lease->reading_count = slot + 1;
    /* Workers that are not adopted yet still add up all the slots below slot_count, so it may only rise. */
    if (slot >= lease->account->slot_count)
        lease->account->slot_count = slot + 1;
    lease->workers++;
    lease->cuda_workers += reading->is_cuda;
    if (reading->is_cuda)
        lease->workers_killed_at = 0;
    return true;
}

int lease_take_slot(struct lease *lease, enum request_kind kind)
{
    unsigned slot = 0;
    while (slot < ACCOUNT_SLOTS && lease->readings[slot])
        slot++;
    return lease_retake_slot(lease, slot, kind) ? (int)slot : -1;
}

void lease_clear_vacant_slots(struct lease *lease)
{
    for (unsigned slot = 0; slot < lease->account->slot_count && slot < ACCOUNT_SLOTS; slot++)
        if (!lease->readings[slot])
            memset(&lease->account->slots[slot], 0, sizeof(struct account_slot));
}

/* Returns how far a counter has risen since `before`, and moves that up. A tenant's worker writes the counter, so a
 * fall counts as 0 and a rise as at most `most`. */
static uint64_t rise(uint64_t *before, uint64_t now, uint64_t most)
{
    uint64_t step = now > *before ? now - *before : 0;
    step = step < most ? step : most;
    *before += step;
    return step;
}

/* These are in no ledger, so an adopted worker's count from its start. */
static void read_spill_slot(struct spill_costs *sum, struct spill_costs *before, const struct spill_slot *slot)
{
    const uint64_t most = 1ULL << 50, spilled = (uint64_t)slot->most_mib << 20;
    sum->most = MAX(sum->most, spilled);
    sum->named += rise(&before->named, slot->named, most);
    sum->named_spilled += rise(&before->named_spilled, slot->named_spilled, most);
    sum->moved += rise(&before->moved, slot->moved, most);
    sum->moving_ms += rise(&before->moving_ms, slot->moving_ms, most);
}

static void read_slot(struct lease *lease, unsigned number, int64_t now)
{
    const uint64_t most = 1ULL << 40;
    struct slot_reading *reading = lease->readings[number];
    const struct account_slot *slot = &lease->account->slots[number];
    /* A monitor such as nvitop must not keep an idle lease alive, so only CUDA workers count. */
    if (reading->is_cuda && slot->bytes_received != reading->bytes_received)
        lease->active_at = now;
    lease_add_usage(lease, (struct usage){
                               .bytes_sent = rise(&reading->bytes_received, slot->bytes_received, most),
                               .bytes_received = rise(&reading->bytes_sent, slot->bytes_sent, most),
                               .round_trips = rise(&reading->round_trips, slot->round_trips, most),
                           });
    if (lease->request.spill)
        read_spill_slot(&lease->spilling, &reading->spilling, &slot->spill);
    /* A worker that waits for memory could not use the device's time, so none is kept free for it. */
    bool could_run = !slot->swap.swapped && slot->swap.question == slot->swap.answered;
    for (unsigned i = 0; i < lease->devices.count; i++) {
        struct contender *contender = &lease->claims[i].contender;
        contender->busy +=
            (double)rise(&reading->busy[i], account_busy_us(slot, i, now), (uint64_t)(now - reading->read_at));
        /* Nor could one that waits for its lease's other devices. */
        contender->waiting = contender->waiting || (slot->waiting[i] && could_run && !lease->claims[i].is_held_along);
        lease->keeps_work |= slot->waiting[i];
        lease->has_work |= slot->busy[i] & 1;
        if (contender->busy > 0 || contender->waiting)
            lease->active_at = now;
    }
    reading->read_at = now;
}

static void read_swap_slot(struct lease *lease, unsigned number, int64_t now)
{
    struct residence *residence = &lease->residence;
    struct slot_reading *reading = lease->readings[number];
    const struct swap_slot *slot = &lease->account->slots[number].swap;
    uint64_t work = slot->work;
    if (work != reading->work)
        reading->work_changed_at = now;
    reading->work = work;
    if (slot->moving)
        residence->moved_at = now;
}

bool lease_is_stuck(const struct lease *lease)
{
    for (unsigned number = 0; number < lease->reading_count; number++) {
        const struct slot_reading *reading = lease->readings[number];
        const struct swap_slot *slot = &lease->account->slots[number].swap;
        if (reading && (slot->unable || (reading->work % 2 && slot->work == reading->work &&
                                         deadline_in(0) - reading->work_changed_at >= UNBROKEN_WORK_US)))
            return true;
    }
    return false;
}

void lease_free_slot(struct lease *lease, unsigned slot)
{
    read_slot(lease, slot, deadline_in(0));
    memset(&lease->account->slots[slot], 0, sizeof(struct account_slot));
    lease->cuda_workers -= lease->readings[slot]->is_cuda;
    free(lease->readings[slot]);
    lease->readings[slot] = NULL;
    lease->workers--;
}

void lease_collect(struct lease *lease)
{
    int64_t now = deadline_in(0);
    for (unsigned i = 0; i < lease->devices.count; i++)
        lease->claims[i].contender.waiting = false;
    lease->keeps_work = lease->has_work = false;
    for (unsigned slot = 0; slot < lease->reading_count; slot++) {
        if (!lease->readings[slot])
            continue;
        read_slot(lease, slot, now);
        read_swap_slot(lease, slot, now);
    }
    if (lease->state == LEASE_ACTIVE) {
        if (lease_memory_swapped(lease))
            lease->residence.swapped_seconds += (double)(now - lease->metered_until) / 1e6;
        double seconds = (double)(now - lease->metered_until) / 1e6;
        lease->total.lease_seconds += seconds;
        lease->unrecorded.lease_seconds += lease->is_held_elsewhere ? 0 : seconds;
        lease->metered_until = now;
        lease->ended = lease->started + lease->total.lease_seconds;
    }
}

/* The wait counts only while the devices are free for others, so that long kernels gain little. */
static bool has_respite(struct lease *lease, int64_t now)
{
    int64_t waited = lease->kept_since ? now - lease->kept_since : 0;
    if (waited >= LONGEST_HOLD_US && !lease->respite_until)
        lease->respite_until = now + RESPITE_US;
    if (now < lease->respite_until)
        return true;
    bool is_starved = lease->keeps_work && !lease->has_work && (lease->request.has_peers || lease->account->has_ranks);
    if (!is_starved || lease->respite_until)
        lease->kept_since = lease->respite_until = 0;
    else if (!lease->kept_since)
        lease->kept_since = now;
    return false;
}

void lease_publish_holds(struct lease *lease, int64_t now)
{
    if (!lease->account)
        return;
    bool is_joint = false, holds = !has_respite(lease, now);
    for (unsigned i = 0; lease->devices.count > 1 && i < lease->devices.count; i++)
        is_joint |= holds && lease->claims[i].contender.held;
    for (unsigned i = 0; i < lease->devices.count; i++) {
        struct claim *claim = &lease->claims[i];
        claim->is_held_along = is_joint && !claim->contender.held;
        lease->account->terms[i].held_if_idle = is_joint;
        lease->account->terms[i].held =
            holds && claim->contender.held && (!is_joint || claim->contender.is_deep_in_debt);
    }
}

void lease_note_rival(struct lease *lease, const struct lease *other, double seconds)
{
    struct rival *rival = lease->rivals, *least = rival;
    for (; rival < lease->rivals + LEASE_RIVALS && rival->id != other->id; rival++)
        least = rival->seconds < least->seconds ? rival : least;
    if (rival == lease->rivals + LEASE_RIVALS) {
        *(rival = least) = (struct rival){.id = other->id};
        memcpy(rival->tenant, other->key.tenant, sizeof rival->tenant);
        memcpy(rival->program, other->request.program, sizeof rival->program);
    }
    rival->seconds += seconds;
}

double lease_delay(const struct lease *lease)
{
    double seconds = 0;
    for (unsigned i = 0; i < lease->devices.count; i++)
        seconds += lease->claims[i].contender.delayed / 1e6 / lease->devices.count;
    return seconds;
}

void usage_add(struct usage *sum, const struct usage *more)
{
    sum->lease_seconds += more->lease_seconds;
    sum->gpu_seconds += more->gpu_seconds;
    sum->joules += more->joules;
    sum->bytes_sent += more->bytes_sent;
    sum->bytes_received += more->bytes_received;
    sum->round_trips += more->round_trips;
}

void lease_add_usage(struct lease *lease, struct usage more)
{
    usage_add(&lease->total, &more);
    usage_add(&lease->unrecorded, &more);
}

uint64_t lease_memory_used(const struct lease *lease, unsigned claim)
{
    const uint64_t most = 1ULL << 50; /* so that sums cannot wrap, whatever a worker writes */
    uint64_t used = lease->account ? account_memory_used(lease->account, claim) : 0;
    return used < most ? used : most;
}

uint64_t lease_memory_swapped(const struct lease *lease)
{
    uint64_t sum = 0;
    for (unsigned slot = 0; lease->account && slot < lease->reading_count; slot++) {
        uint64_t swapped = lease->account->slots[slot].swap.swapped;
        sum += swapped < 1ULL << 50 ? swapped : 0;
    }
    return sum;
}

uint64_t lease_memory_spilled(const struct lease *lease)
{
    return lease->account && lease->request.spill ? account_spilled(lease->account) : 0;
}

struct claim *lease_claim_on(struct lease *lease, unsigned device)
{
    for (unsigned i = 0; i < lease->devices.count; i++)
        if (lease->claims[i].device == device)
            return &lease->claims[i];
    return NULL;
}
