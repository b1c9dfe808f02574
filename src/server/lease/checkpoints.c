#include "server/lease/checkpoints.h"

#include "base/deadline.h"
#include "server/lease/contexts.h"
#include "server/lease/lending.h"

/* From the start of a freeze, in microseconds. */
enum {
    SETTLING_US = 20000,   /* for allocations that were under way to end */
    ARRIVALS_US = 5000000, /* for leases that were being swapped in to get their memory */
    LONGEST_FREEZE_US = 30000000,
};

#define FOR_EACH_LEASE(each) for (struct lease *each = NULL; ((each) = lease_table_next(table, device, false, each));)

/* The worker may have changed its state meanwhile, and then that stands. */
static void advance(struct checkpoint_slot *slot, enum checkpoint_state from, enum checkpoint_state to)
{
    unsigned expected = from;
    atomic_compare_exchange_strong(&slot->state, &expected, to);
}

/* ---- Leaving */

static bool is_dormant(const struct lease *lease, unsigned device)
{
    double after = lease->table->config->checkpoint_after;
    struct footprint footprint;
    return after && !lease->is_moving && !lease->residence.question.is_open &&
           (double)lending_idle_us(lease) / 1e6 >= after && lending_footprint(lease, device, &footprint) &&
           footprint.swapped && !footprint.movable;
}

static void take_offers(struct lease *lease, unsigned device)
{
    bool dormant = is_dormant(lease, device);
    lease->account->swap.checkpoints = lease->table->config->checkpoint_after != 0;
    lease->account->swap.dormant = dormant;
    for (unsigned number = 0; dormant && number < lease->reading_count; number++) {
        struct checkpoint_slot *slot = &lease->account->slots[number].checkpoint;
        if (slot->state == CHECKPOINT_OFFERED && lending_has_checkpoint_room(lease->table, slot->size)) {
            lease->account->swap.awaits_host = true;
            advance(slot, CHECKPOINT_OFFERED, CHECKPOINT_ALLOWED);
        }
    }
    unsigned count = contexts_count(lease, CHECKPOINT_OUT, CHECKPOINT_CLEARED);
    if (count > lease->residence.checkpointed)
        lease->table->counters.checkpoints += count - lease->residence.checkpointed;
    lease->residence.checkpointed = count;
}

/* ---- Returning */

/* A worker of the device that is in that state, or null. */
static struct checkpoint_slot *find_worker(struct lease_table *table, unsigned device, enum checkpoint_state state)
{
    FOR_EACH_LEASE (lease)
        for (unsigned number = 0; number < lease->reading_count; number++)
            if (lease->account->slots[number].checkpoint.state == state)
                return &lease->account->slots[number].checkpoint;
    return NULL;
}

/* Whether a worker has been granted its swapped memory, and may not have taken it all from the driver yet. */
static bool has_arrivals(struct lease_table *table, unsigned device)
{
    FOR_EACH_LEASE (lease) {
        for (unsigned number = 0; !lease->residence.evicted_at && number < lease->reading_count; number++) {
            const struct account_slot *slot = &lease->account->slots[number];
            if (slot->swap.moving && slot->checkpoint.state == CHECKPOINT_NONE)
                return true;
        }
    }
    return false;
}

/* One worker restores at a time, each in a freeze of its own. Returns whether the device is frozen. */
static bool clear_returns(struct lease_table *table, unsigned device)
{
    struct freeze *freeze = &table->freezes[device];
    int64_t now = deadline_in(0);
    struct checkpoint_slot *restoring = find_worker(table, device, CHECKPOINT_CLEARED);
    /* A restore that hangs must hold up neither allocations nor other restores. */
    if (restoring && freeze->began && now - freeze->began >= LONGEST_FREEZE_US)
        advance(restoring, CHECKPOINT_CLEARED, CHECKPOINT_WANTED);
    bool is_restoring = restoring;
    struct checkpoint_slot *next = is_restoring ? NULL : find_worker(table, device, CHECKPOINT_READY);
    if (!freeze->began || (freeze->is_used && !is_restoring))
        *freeze = (struct freeze){.began = now};
    if (!is_restoring && !next)
        freeze->began = 0;
    int64_t age = now - freeze->began;
    bool is_frozen = next || is_restoring;
    FOR_EACH_LEASE (lease)
        lease->account->terms[lease_claim_on(lease, device) - lease->claims].frozen = is_frozen;
    freeze->is_used = is_restoring;
    if (next && age >= (has_arrivals(table, device) ? ARRIVALS_US : SETTLING_US)) {
        advance(next, CHECKPOINT_READY, CHECKPOINT_CLEARED);
        freeze->is_used = true;
    }
    return is_frozen;
}

bool checkpoints_review(struct lease_table *table, unsigned device)
{
    table->may_have_checkpoints |= table->config->checkpoint_after != 0;
    if (table->is_adopting || !table->may_have_checkpoints)
        return false;
    FOR_EACH_LEASE (lease)
        take_offers(lease, device);
    return clear_returns(table, device);
}
