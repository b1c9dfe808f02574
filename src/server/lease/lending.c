#include "server/lease/lending.h"

#include "base/deadline.h"
#include "base/saturate.h"
#include "server/lease/contexts.h"

#include <sys/param.h>

enum { LEAST_NEED = 1 << 20 };

static uint64_t capacity(const struct lease_table *table, unsigned device)
{
    return table->config->inventory.devices[device].memory;
}

/* A share is a promise of time, which a lease that takes turns in memory would not get. And while one device of
 * a run waits for its memory, the others may spin. */
static bool is_firm(const struct lease_request *request, unsigned devices)
{
    return request->exclusive || request->share || request->has_peers || devices != 1;
}

int64_t lending_idle_us(const struct lease *lease)
{
    const struct residence *residence = &lease->residence;
    int64_t since = residence->question.is_open ? residence->question.asked_at : lease->active_at;
    return deadline_in(0) - MAX(since, MAX(residence->granted_at, residence->moved_at));
}

bool lending_footprint(const struct lease *lease, unsigned device, struct footprint *out)
{
    const struct claim *claim = lease->state == LEASE_ACTIVE ? lease_claim_on((struct lease *)lease, device) : NULL;
    if (!claim)
        return false;
    const struct residence *residence = &lease->residence;
    uint64_t used = lease_memory_used(lease, (unsigned)(claim - lease->claims));
    uint64_t resident = lease->devices.count == 1 ? MIN(account_resident(lease->account), used) : used;
    uint64_t fixed = lease->devices.count == 1 ? account_fixed(lease->account) : used;
    uint64_t prefetched = account_prefetched(lease->account);
    struct context_bytes contexts = contexts_of(lease->table->config, lease, claim);
    *out = (struct footprint){
        .is_firm = is_firm(&lease->request, lease->devices.count),
        .need = MAX(claim->memory, used),
        .used = used,
        .swapped = used - resident,
        .movable = saturating_sub(resident, fixed),
        .resident = MAX(resident, residence->room),
        .fixed = MAX(fixed, residence->fixed_room),
        .contexts = contexts.resident,
        .contexts_out = contexts.all - contexts.resident,
    };
    /* While one worker is out, another may fill the room that was granted for its return. A rank's limit keeps that
     * within what the other ranks leave it, and counting it here would make ranks seem not to fit. */
    if (!claim->memory)
        out->need = MAX(used + residence->question.growth, (residence->is_rank ? 0 : out->swapped) + out->resident);
    /* Once it has room to return, that covers what it has prefetched. */
    if (out->resident < used)
        out->resident = MIN(out->resident + MAX(prefetched, residence->prefetch_room), used);
    if (out->is_firm)
        out->resident = out->fixed = out->need;
    return true;
}

struct footprint footprint_of(const struct lease *lease)
{
    struct footprint footprint = {0};
    lending_footprint(lease, lease->claims[0].device, &footprint);
    return footprint;
}

struct footprint lending_total(const struct lease_table *table, unsigned device)
{
    struct footprint sum = {0}, each;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry) {
        if (!lending_footprint(lease, device, &each))
            continue;
        sum.need += each.need;
        sum.used += each.used;
        sum.swapped += each.swapped;
        sum.movable += each.movable;
        sum.resident += each.resident;
        sum.fixed += each.fixed;
        sum.contexts += each.contexts;
        sum.contexts_out += each.contexts_out;
    }
    return sum;
}

/* ---- Host memory */

/* A lease on a device whose need is to change, or with null a new one. */
struct change {
    unsigned device;
    const struct lease *lease;
    uint64_t need, contexts;
    uint64_t set_aside; /* more host memory, to spill into or for a checkpoint */
};

static void note_largest(uint64_t largest[2], uint64_t need)
{
    largest[1] = MAX(largest[1], MIN(largest[0], need));
    largest[0] = MAX(largest[0], need);
}

/* The most that can be swapped at once. Leases leave until the one that is to return has room, and it frees its host
 * memory only once it is back. So beyond the excess there may be that lease, and the last that has left for it. */
static uint64_t most_swapped(const struct lease_table *table, unsigned device, const struct change *change)
{
    bool changes = change && change->device == device;
    uint64_t need = changes ? change->need : 0, swappable = need, contexts = changes ? change->contexts : 0;
    uint64_t largest[2] = {need};
    bool is_reserved = changes && !change->lease && need > LEAST_NEED;
    struct footprint each;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry) {
        if (!lending_footprint(lease, device, &each))
            continue;
        contexts += each.contexts + each.contexts_out;
        is_reserved |= lease_claim_on((struct lease *)lease, device)->memory != 0;
        if (changes && lease == change->lease)
            continue;
        need += each.need;
        swappable += each.is_firm ? 0 : each.need;
        note_largest(largest, each.is_firm ? 0 : each.need);
    }
    uint64_t excess = saturating_sub(need + contexts, capacity(table, device));
    return need > capacity(table, device) || (is_reserved && excess) ? MIN(swappable, excess + largest[0] + largest[1])
                                                                     : 0;
}

static uint64_t swapped_or_leaving(const struct lease_table *table, unsigned device)
{
    uint64_t sum = 0;
    struct footprint each;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry)
        if (lending_footprint(lease, device, &each))
            sum += each.swapped + (lease->residence.evicted_at ? each.movable : 0);
    return sum;
}

uint64_t lending_host_set_aside(const struct lease_table *table)
{
    uint64_t sum = 0;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry)
        if (lease->state == LEASE_ACTIVE)
            sum += account_spill_promise(lease->request.memory, lease->request.spill) + contexts_host_bytes(lease);
    return sum;
}

static bool host_suffices(const struct lease_table *table, const struct change *change, unsigned device, uint64_t bytes)
{
    uint64_t sum = lending_host_set_aside(table) + (change ? change->set_aside : 0);
    for (unsigned i = 0; i < table->config->inventory.count; i++) {
        uint64_t promised = most_swapped(table, i, change), taken = swapped_or_leaving(table, i);
        sum += MAX(promised, taken + (i == device ? bytes : 0));
    }
    return table->config->swap_size && sum <= table->config->swap_size;
}

bool lending_has_host_room(const struct lease_table *table, unsigned device, uint64_t bytes)
{
    return host_suffices(table, NULL, device, bytes);
}

bool lending_has_spill_room(const struct lease_table *table, const struct lease_request *request)
{
    const struct change change = {.device = ACCOUNT_HOST,
                                  .set_aside = account_spill_promise(request->memory, request->spill)};
    return !request->spill || host_suffices(table, &change, 0, 0);
}

bool lending_has_checkpoint_room(const struct lease_table *table, uint64_t bytes)
{
    const struct change change = {.device = ACCOUNT_HOST, .set_aside = bytes};
    return bytes <= table->config->swap_size && host_suffices(table, &change, 0, 0);
}

/* ---- Device memory */

/* What the lease does not lend. Only bytes that are known to be swappable are lent. The unused part of a reservation is
 * not, since its lease may yet fill it with fixed memory, and neither is fixed memory that it has been granted. */
static uint64_t kept_by(const struct lease *lease, const struct footprint *footprint, bool idle_only)
{
    if (footprint->is_firm || lease->residence.is_rank)
        return footprint->need;
    bool stays = lease_is_stuck(lease) || (idle_only && lending_idle_us(lease) < LENDING_IDLE_US);
    uint64_t lent = footprint->swapped + (stays ? 0 : footprint->movable);
    return MAX(saturating_sub(footprint->need, lent), footprint->fixed);
}

static uint64_t reach(const struct lease_table *table, const struct change *change, bool idle_only)
{
    uint64_t kept = change->contexts;
    struct footprint each;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry)
        if (lending_footprint(lease, change->device, &each))
            kept += each.contexts + (lease == change->lease ? 0 : kept_by(lease, &each, idle_only));
    return saturating_sub(capacity(table, change->device), kept);
}

bool lending_ranks_fit(const struct lease_table *table, unsigned device, uint64_t bytes)
{
    bool has_any = false;
    struct footprint each;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry) {
        if (!lending_footprint(lease, device, &each))
            continue;
        bytes += each.contexts + (lease->residence.is_rank ? each.need + each.contexts_out : each.fixed);
        has_any |= lease->residence.is_rank;
    }
    return !has_any || bytes <= capacity(table, device);
}

/* What a rank takes is part of its need, which counts already. A lone rank may not have fitted from the start. Then it
 * waits for older leases as any other does, so those must not wait for it. */
static bool spares_ranks(const struct lease_table *table, unsigned device, const struct lease *taker, uint64_t bytes)
{
    return (taker && taker->residence.is_rank) || lending_ranks_fit(table, device, bytes) ||
           !lending_ranks_fit(table, device, 0);
}

/* Whether each lease before `end`, or each of all if that is null, could have its whole need on the device if
 * `taker` took `bytes` more that never leave. */
static bool all_can_return(const struct lease_table *table, unsigned device, const struct lease *taker,
                           const struct lease *end, uint64_t bytes)
{
    struct footprint total = lending_total(table, device), each;
    for (const struct lease *lease = TAILQ_FIRST(&table->leases); lease != end; lease = TAILQ_NEXT(lease, entry))
        if (lease != taker && lending_footprint(lease, device, &each) &&
            each.need + each.contexts_out + saturating_sub(total.fixed, each.fixed) + total.contexts + bytes >
                capacity(table, device))
            return false;
    return spares_ranks(table, device, taker, bytes);
}

static bool allows(const struct lease_table *table, const struct change *change, bool idle_only)
{
    return table->config->swap_size && change->need <= reach(table, change, idle_only) &&
           all_can_return(table, change->device, change->lease, NULL, change->contexts) &&
           host_suffices(table, change, change->device, 0);
}

bool lending_admits(const struct lease_table *table, unsigned device, const struct lease_request *request,
                    uint64_t reservation)
{
    unsigned devices = request->devices.count ? request->devices.count : request->gpus;
    const struct change change = {device, NULL, MAX(reservation, LEAST_NEED),
                                  contexts_first(table->config, device, reservation),
                                  account_spill_promise(request->memory, request->spill)};
    return !is_firm(request, devices ? devices : table->config->inventory.count) && allows(table, &change, false);
}

uint64_t lending_reach(const struct lease *lease)
{
    return reach(lease->table, &(struct change){.device = lease->claims[0].device, .lease = lease}, false);
}

bool lending_allows_growth(const struct lease *lease, uint64_t bytes, bool idle_only)
{
    const struct change change = {lease->claims[0].device, lease, lease_memory_used(lease, 0) + bytes, 0, 0};
    return allows(lease->table, &change, idle_only);
}

bool lending_allows_fixed(const struct lease *lease, uint64_t fixed)
{
    unsigned device = lease->claims[0].device;
    if (lease->residence.is_rank && lease->claims[0].memory && lending_ranks_fit(lease->table, device, 0))
        return true;
    struct footprint own;
    return lending_footprint(lease, device, &own) &&
           (fixed <= own.fixed ||
            all_can_return(lease->table, device, lease, lease->claims[0].memory ? lease : NULL, fixed - own.fixed));
}
