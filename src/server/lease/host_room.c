#include "server/lease/host_room.h"

#include "base/deadline.h"
#include "base/saturate.h"
#include "server/lease/lending.h"

#include <sys/param.h>

#define FOR_EACH_ACTIVE(each, table)                                                                                   \
    for (struct lease *each = next_active(TAILQ_FIRST(&(table)->leases)); each;                                        \
         (each) = next_active(TAILQ_NEXT(each, entry)))

#define FOR_EACH_CLAIMANT(each, table) for (struct lease *each = NULL; ((each) = next_claimant(table, each));)

static struct lease *next_active(struct lease *lease)
{
    while (lease && lease->state != LEASE_ACTIVE)
        lease = TAILQ_NEXT(lease, entry);
    return lease;
}

/* ---- What one lease has and needs */

/* What it would hold once it had left. */
static uint64_t whole_of(const struct lease *lease)
{
    struct footprint footprint = footprint_of(lease);
    return footprint.swapped + footprint.movable;
}

/* What it cannot do without. */
static uint64_t due_of(const struct lease *lease)
{
    return lease->residence.has_host_room ? whole_of(lease) : footprint_of(lease).swapped;
}

/* What it holds, or may take at any moment. */
static uint64_t taken_by(const struct lease *lease)
{
    uint64_t held = account_host_held(lease->account), due = due_of(lease);
    return MAX(MAX(held, due), lease->residence.allowance);
}

/* The driver unpins memory only while the process has no work on the device. */
static bool cannot_free(const struct lease *lease)
{
    return account_host_held(lease->account) > lease->residence.allowance && lease_is_stuck(lease);
}

/* What no other lease can count on getting from it. */
static uint64_t kept_by(const struct lease *lease)
{
    uint64_t held = cannot_free(lease) ? account_host_held(lease->account) : 0, due = due_of(lease);
    return MAX(held, due);
}

/* A sum that is read after this counts all that the workers have taken under the old allowance. */
static void allow(struct lease *lease, uint64_t bytes)
{
    lease->account->host_allowance = lease->residence.allowance = bytes;
}

/* ---- Claimants: first the leases that wait to leave, and then those that are likely to, each in order of time */

static bool is_claimant(const struct lease *lease)
{
    return lease_awaits_host(lease) || lease->residence.chosen_at;
}

static bool claims_before(const struct lease *a, const struct lease *b)
{
    bool a_waits = lease_awaits_host(a), b_waits = lease_awaits_host(b);
    int64_t a_since = a_waits ? a->residence.evicted_at : a->residence.chosen_at;
    int64_t b_since = b_waits ? b->residence.evicted_at : b->residence.chosen_at;
    return a_waits != b_waits ? a_waits : a_since != b_since ? a_since < b_since : a->id < b->id;
}

static struct lease *next_claimant(const struct lease_table *table, const struct lease *after)
{
    struct lease *next = NULL;
    FOR_EACH_ACTIVE (lease, table)
        if (is_claimant(lease) && (!after || claims_before(after, lease)) && (!next || claims_before(lease, next)))
            next = lease;
    return next;
}

/* ---- The review. `size` is the part of the swap-size that is not set aside. */

static uint64_t sum_of(const struct lease_table *table, uint64_t (*part)(const struct lease *))
{
    uint64_t sum = 0;
    FOR_EACH_ACTIVE (lease, table)
        sum += part(lease);
    return sum;
}

static bool others_have_surplus(const struct lease *own)
{
    FOR_EACH_ACTIVE (lease, own->table)
        if (lease != own && taken_by(lease) > due_of(lease))
            return true;
    return false;
}

/* Works out what each claimant is to have once the others have freed what they can, and takes back the rest. An
 * allowance does not follow every fall in a lease's memory, since unpinning would interrupt the program each time. */
static void take_back(const struct lease_table *table, uint64_t size)
{
    uint64_t room = saturating_sub(size, sum_of(table, kept_by));
    FOR_EACH_CLAIMANT (lease, table) {
        struct residence *residence = &lease->residence;
        uint64_t kept = kept_by(lease), wish = whole_of(lease);
        if (!lease_awaits_host(lease))
            wish = cannot_free(lease) ? 0 : MAX(wish, residence->allowance);
        residence->host_aim = MIN(wish, kept + room);
        room = saturating_sub(room, saturating_sub(residence->host_aim, kept));
        allow(lease, MIN(residence->allowance, residence->host_aim));
    }
    /* A lease that is leaving keeps its allowance, or a worker that has not seen the order yet would begin to free. */
    FOR_EACH_ACTIVE (lease, table) {
        const struct residence *residence = &lease->residence;
        uint64_t most = residence->has_host_room && !residence->left_at ? whole_of(lease) : 0;
        if (!is_claimant(lease))
            allow(lease, MIN(residence->allowance, most));
    }
}

/* Allowances grow as fast as others free their surplus, so that the pinning and the freeing overlap. */
static void hand_out(const struct lease_table *table, uint64_t size)
{
    uint64_t unused = saturating_sub(size, sum_of(table, taken_by));
    FOR_EACH_CLAIMANT (lease, table) {
        uint64_t taken = taken_by(lease);
        allow(lease, MIN(lease->residence.host_aim, taken + unused));
        unused -= saturating_sub(lease->residence.allowance, taken);
    }
}

/* With no surplus left to wait for, a lease goes on in any case. What it then seems to lack is only counted for leases
 * that were ordered out and have not left. */
static void end_waits(const struct lease_table *table, uint64_t size)
{
    FOR_EACH_ACTIVE (lease, table) {
        struct residence *residence = &lease->residence;
        if (lease_awaits_host(lease) && (residence->allowance >= whole_of(lease) || !others_have_surplus(lease))) {
            lease->account->swap.evicted = residence->has_host_room = true;
            residence->evicted_at = deadline_in(0); /* the workers' time to obey begins now */
        }
        if (lease->account->swap.awaits_host && (sum_of(table, taken_by) <= size || !others_have_surplus(lease)))
            lease->account->swap.awaits_host = false;
    }
}

static uint64_t most_of(const struct lease *lease)
{
    uint64_t need = lease->devices.count == 1 ? footprint_of(lease).need : 0, taken = taken_by(lease);
    return MAX(need, taken);
}

void host_room_review(struct lease_table *table)
{
    if (table->is_adopting)
        return;
    uint64_t size = saturating_sub(table->config->swap_size, lending_host_set_aside(table));
    take_back(table, size);
    hand_out(table, size);
    end_waits(table, size);
    /* Nobody need free anything while there is enough for every lease at once. */
    bool holds_all = sum_of(table, most_of) <= size;
    FOR_EACH_ACTIVE (lease, table)
        lease->account->swap.keeps_host = holds_all;
}
