#include "server/lease/fit.h"

#include "base/saturate.h"
#include "base/text.h"
#include "pool/policy.h"
#include "server/lease/contexts.h"
#include "server/lease/lending.h"

#include <math.h>
#include <string.h>

enum { LEAST_RESERVATION = 1 << 20 };

/* What a tenant holds on the whole server. */
struct holdings {
    unsigned gpus;
    uint64_t memory;
};

static const struct occupancy vacant;

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

unsigned fit_wanted(const struct lease_request *request, unsigned count)
{
    unsigned wanted = request->devices.count ? request->devices.count : request->gpus ? request->gpus : count;
    return wanted <= count ? wanted : 0;
}

static struct holdings holdings_of(const struct lease_table *table, const struct tenant *tenant)
{
    struct holdings holdings = {0};
    for (unsigned device = 0; device < table->config->inventory.count && (tenant->gpus || tenant->memory); device++) {
        struct occupancy own = lease_table_occupancy(table, device, tenant->name);
        holdings.gpus += own.leases;
        holdings.memory += own.reserved + own.used_unreserved;
    }
    return holdings;
}

static uint64_t stated_memory(const struct tenant *tenant, const struct lease_request *request)
{
    return request->memory ? request->memory : tenant->default_memory;
}

static uint64_t least_memory(const struct tenant *tenant, const struct lease_request *request)
{
    return stated_memory(tenant, request) ? stated_memory(tenant, request) : LEAST_RESERVATION;
}

/* The most that a request could reserve. */
static uint64_t unclaimed(const struct lease_table *table, unsigned device, const struct occupancy *all)
{
    uint64_t contexts = all->leases ? all->contexts + contexts_unit(table->config) : 0;
    return saturating_sub(table->config->inventory.devices[device].memory,
                          all->reserved + all->used_unreserved + contexts);
}

uint64_t fit_reservation(const struct lease_table *table, const struct tenant *tenant,
                         const struct lease_request *request, unsigned device, unsigned count)
{
    if (stated_memory(tenant, request) || !tenant->memory)
        return stated_memory(tenant, request);
    struct occupancy all = lease_table_occupancy(table, device, NULL);
    uint64_t rest = least(saturating_sub(tenant->memory, holdings_of(table, tenant).memory) / count,
                          unclaimed(table, device, &all));
    return rest > LEAST_RESERVATION ? rest : LEAST_RESERVATION;
}

static bool may_be_exclusive(const struct tenant *tenant)
{
    return tenant->exclusive && (!tenant->share || tenant->share == 100);
}

/* How many more devices the tenant's ceilings allow. */
static unsigned allowance(const struct tenant *tenant, const struct lease_request *request, struct holdings holdings)
{
    uint64_t most = ACCOUNT_MAX_DEVICES;
    if ((request->exclusive && !may_be_exclusive(tenant)) || request->priority > tenant->priority)
        return 0;
    if (tenant->gpus)
        most = least(most, saturating_sub(tenant->gpus, holdings.gpus));
    if (tenant->memory)
        most = least(most, saturating_sub(tenant->memory, holdings.memory) / least_memory(tenant, request));
    return (unsigned)most;
}

static bool is_within_share(const struct tenant *tenant, const struct lease_request *request,
                            const struct occupancy *own)
{
    return !tenant->share || !request->share || own->share + request->share <= tenant->share;
}

bool fit_has_room(uint64_t memory, const struct occupancy *all, const struct lease_request *request,
                  uint64_t reservation)
{
    return !all->exclusive && !(request->exclusive && all->leases) && all->share + request->share <= 100 &&
           (reservation ? reservation <= saturating_sub(memory, all->reserved + all->used_unreserved)
                        : LEAST_RESERVATION <= saturating_sub(memory, all->reserved));
}

/* Leases with no reservation have been promised nothing, so they do not keep each other out. */
bool fit_has_room_with_contexts(const struct lease_table *table, unsigned device, const struct occupancy *all,
                                const struct lease_request *request, uint64_t reservation)
{
    uint64_t own = contexts_first(table->config, device, reservation);
    uint64_t contexts = reservation ? all->contexts + own : all->reserved ? all->reserved_contexts + own : 0;
    return fit_has_room(saturating_sub(table->config->inventory.devices[device].memory, contexts), all, request,
                        reservation);
}

static bool has_room(const struct lease_table *table, const struct tenant *tenant, const struct lease_request *request,
                     unsigned device, const struct occupancy *all)
{
    bool reserves = stated_memory(tenant, request) || tenant->memory;
    return fit_has_room_with_contexts(table, device, all, request, reserves ? least_memory(tenant, request) : 0);
}

/* A lease that would reserve whatever its tenant has left is not worth a swap. */
static bool has_room_by_swapping(const struct lease_table *table, const struct tenant *tenant,
                                 const struct lease_request *request, unsigned device, const struct occupancy *all)
{
    return !all->exclusive && (stated_memory(tenant, request) || !tenant->memory) &&
           lending_admits(table, device, request, stated_memory(tenant, request));
}

static bool could_use(const struct lease_table *table, const struct tenant *tenant, const struct lease_request *request,
                      unsigned device)
{
    return (!request->devices.count || memchr(request->devices.numbers, (int)device, request->devices.count)) &&
           has_room(table, tenant, request, device, &vacant) && is_within_share(tenant, request, &vacant);
}

/* Marks the devices that a queued request waits for. One that waits only because its tenant is at a ceiling marks none,
 * so it holds up no other tenant. */
void fit_note_waiter(const struct lease_table *table, const struct lease *waiter, struct precedence *ahead)
{
    const struct lease_request *request = &waiter->request;
    const struct tenant *tenant = tenants_find(&table->config->tenants, waiter->key.tenant);
    if (!tenant || !fit_wanted(request, allowance(tenant, request, holdings_of(table, tenant))))
        return;
    for (unsigned device = 0; device < table->config->inventory.count; device++) {
        struct occupancy own = tenant->share ? lease_table_occupancy(table, device, tenant->name) : vacant;
        if (could_use(table, tenant, request, device) && is_within_share(tenant, request, &own)) {
            ahead->reserving |= 1U << device;
            ahead->exclusive |= (uint32_t)request->exclusive << device;
        }
    }
}

static void insert(struct device_list *list, double costs[], unsigned device, double cost)
{
    unsigned at = list->count++;
    for (; at > 0 && costs[at - 1] > cost; at--) {
        list->numbers[at] = list->numbers[at - 1];
        costs[at] = costs[at - 1];
    }
    list->numbers[at] = (uint8_t)device;
    costs[at] = cost;
}

/* A device that must swap costs more than any that need not. */
#define SWAPPING_COST 1e9

static void list_available(const struct lease_table *table, const struct tenant *tenant,
                           const struct lease_request *request, const struct precedence *ahead,
                           const struct device_list *possible, struct device_list *out)
{
    bool reserves = request->exclusive || request->share || stated_memory(tenant, request) || tenant->memory;
    uint32_t closed = reserves ? ahead->reserving : ahead->exclusive;
    double costs[ACCOUNT_MAX_DEVICES];
    for (unsigned i = 0; i < possible->count; i++) {
        unsigned device = possible->numbers[i];
        struct occupancy all = lease_table_occupancy(table, device, NULL);
        struct occupancy own = tenant->share ? lease_table_occupancy(table, device, tenant->name) : vacant;
        bool swaps = !has_room(table, tenant, request, device, &all);
        if (closed & 1U << device || (swaps && !has_room_by_swapping(table, tenant, request, device, &all)) ||
            !is_within_share(tenant, request, &own))
            continue;
        /* A request for all devices gets them in the server's order, so they all cost the same. */
        struct contention contention = {all.leases, all.load, all.utilisation};
        double cost = !request->gpus  ? 0
                      : request->pack ? policy_pack_cost(contention)
                                      : policy_spread_cost(contention);
        insert(out, costs, device, cost + (swaps ? SWAPPING_COST : 0));
    }
}

/* Names the first of the tenant's ceilings that keeps it from `wanted` devices, and returns whether there is one. With
 * `now` that counts what the tenant holds, and otherwise the request alone. */
static bool name_ceiling(const struct lease_table *table, const struct tenant *tenant,
                         const struct lease_request *request, bool now, struct fit *fit)
{
    char *text = fit->reason;
    const size_t capacity = sizeof fit->reason;
    unsigned wanted = request->devices.count ? request->devices.count : request->gpus ? request->gpus : 1;
    struct holdings held = now ? holdings_of(table, tenant) : (struct holdings){0};
    unsigned usable = 0, within_share = 0;
    for (unsigned device = 0; device < table->config->inventory.count && now; device++) {
        struct occupancy own = lease_table_occupancy(table, device, tenant->name);
        usable += could_use(table, tenant, request, device);
        within_share += could_use(table, tenant, request, device) && is_within_share(tenant, request, &own);
    }
    if (request->exclusive && !may_be_exclusive(tenant)) {
        text_append(text, capacity, "does not allow this tenant --exclusive");
        if (tenant->exclusive)
            text_append(text, capacity, ", since it may have at most a share of %u", tenant->share);
    } else if (request->priority > tenant->priority) {
        text_append(text, capacity, "allows this tenant at most the priority %s", priority_name(tenant->priority));
    } else if (tenant->gpus && held.gpus + wanted > tenant->gpus) {
        text_append(text, capacity, "allows this tenant at most %u device%s", tenant->gpus,
                    tenant->gpus == 1 ? "" : "s");
        if (held.gpus)
            text_append(text, capacity, ", and it holds %u", held.gpus);
    } else if (tenant->memory && saturating_sub(tenant->memory, held.memory) / least_memory(tenant, request) < wanted) {
        text_append(text, capacity, "allows this tenant at most %s", SIZE_TEXT(tenant->memory));
        if (held.memory)
            text_append(text, capacity, ", and it holds %s", SIZE_TEXT(held.memory));
    } else if (!is_within_share(tenant, request, &vacant) || (within_share < wanted && usable >= wanted)) {
        text_append(text, capacity, "allows this tenant at most a share of %u%s", tenant->share,
                    now ? ", and its other leases leave too little of that" : "");
    }
    return *text;
}

static void describe_room(const struct lease_table *table, bool possible, struct fit *fit)
{
    const struct inventory *inventory = &table->config->inventory;
    unsigned leases = 0, exclusive = 0, share = 0;
    uint64_t memory = 0;
    for (unsigned device = 0; device < inventory->count; device++) {
        struct occupancy all = possible ? lease_table_occupancy(table, device, NULL) : vacant;
        leases += all.leases;
        exclusive += all.exclusive;
        if (!all.exclusive && unclaimed(table, device, &all) >= memory) {
            memory = unclaimed(table, device, &all);
            share = 100 - all.share;
        }
    }
    char *text = fit->reason;
    const size_t capacity = sizeof fit->reason;
    if (!possible)
        text_append(text, capacity, "has %u x %s with %s", inventory->count, inventory->devices[0].name,
                    SIZE_TEXT(memory));
    else if (exclusive == inventory->count)
        text_append(text, capacity, "is leased exclusively");
    else
        text_append(text, capacity, "has %u lease%s, with at best %s and a share of %u free", leases,
                    leases == 1 ? "" : "s", SIZE_TEXT(memory), share);
    if (possible && !TAILQ_EMPTY(&table->queue))
        text_append(text, capacity, ", and a queue");
}

static void explain(const struct lease_table *table, const struct tenant *tenant, const struct lease_request *request,
                    struct fit *fit)
{
    bool possible = fit_wanted(request, fit->possible);
    if (possible && table->drain.is_on) {
        fit->cause = REFUSAL_DRAINING;
        text_append(fit->reason, sizeof fit->reason, "is draining");
    } else if (name_ceiling(table, tenant, request, possible, fit)) {
        fit->cause = REFUSAL_CEILING;
    } else {
        fit->cause = possible ? REFUSAL_NO_ROOM : REFUSAL_TOO_LARGE;
        describe_room(table, possible, fit);
    }
}

/* Only a worker with one device has memory that can spill. Returns whether the request is refused for its spill. */
static bool limit_by_spill(const struct lease_table *table, const struct lease_request *request, struct fit *fit)
{
    uint64_t promise = account_spill_promise(request->memory, request->spill), size = table->config->swap_size;
    bool is_single = fit_wanted(request, 1), was_possible = fit_wanted(request, fit->possible);
    bool was_available = fit_wanted(request, fit->available);
    fit->possible = (unsigned)least(fit->possible, promise <= size);
    fit->available = (unsigned)least(fit->available, lending_has_spill_room(table, request));
    if (was_possible && !is_single) {
        fit->cause = REFUSAL_TOO_LARGE;
        text_append(fit->reason, sizeof fit->reason, "can spill only for a lease with one device");
    } else if (was_possible && !fit->possible) {
        fit->cause = REFUSAL_TOO_LARGE;
        text_append(fit->reason, sizeof fit->reason, "has a swap-size of %s, and this spill takes %s", SIZE_TEXT(size),
                    SIZE_TEXT(promise));
    } else if (was_available && !fit->available) {
        fit->cause = REFUSAL_NO_ROOM;
        text_append(fit->reason, sizeof fit->reason, "has too little of its swap-size left to spill %s",
                    SIZE_TEXT(request->spill));
    }
    return *fit->reason;
}

void fit_find(const struct lease_table *table, const char *tenant_name, const struct lease_request *request,
              const struct precedence *ahead, struct fit *out)
{
    *out = (struct fit){0};
    const struct tenant *tenant = tenants_find(&table->config->tenants, tenant_name);
    if (!tenant) {
        out->cause = REFUSAL_KEY;
        text_append(out->reason, sizeof out->reason, "no longer knows this tenant");
        return;
    }
    struct device_list possible = {0}, available = {0};
    for (unsigned device = 0; device < table->config->inventory.count; device++)
        if (could_use(table, tenant, request, device))
            possible.numbers[possible.count++] = (uint8_t)device;
    if (!table->drain.is_on)
        list_available(table, tenant, request, ahead, &possible, &available);
    out->possible = (unsigned)least(possible.count, allowance(tenant, request, (struct holdings){0}));
    out->available = (unsigned)least(available.count, allowance(tenant, request, holdings_of(table, tenant)));
    bool is_explained = request->spill && limit_by_spill(table, request, out);
    if (request->devices.count) {
        out->possible = fit_wanted(request, out->possible);
        out->available = fit_wanted(request, out->available);
    }
    out->devices = request->devices.count ? request->devices : out->available ? available : possible;
    out->devices.count = (uint8_t)(out->available ? out->available : out->possible);
    if (!fit_wanted(request, out->available)) {
        if (!is_explained)
            explain(table, tenant, request, out);
        return;
    }
    struct occupancy first = lease_table_occupancy(table, out->devices.numbers[0], NULL);
    out->swaps = !has_room(table, tenant, request, out->devices.numbers[0], &first);
}

static struct contender *contender_on(struct lease *lease, unsigned device)
{
    struct claim *claim = lease->state == LEASE_ACTIVE ? lease_claim_on(lease, device) : NULL;
    return claim ? &claim->contender : NULL;
}

/* A tenant whose key was just revoked is no longer in the table, and its leases are ending. */
static const struct tenant *tenant_of(const struct lease *lease)
{
    static const struct tenant unknown = {.weight = 1};
    const struct tenant *tenant = tenants_find(&lease->table->config->tenants, lease->key.tenant);
    return tenant ? tenant : &unknown;
}

/* The time that no lease has reserved is divided in proportion to the tenants' weights. Returns what each unit of
 * weight gets. A tenant whose ceiling is lower than its part takes only that, which raises the level for the others,
 * who may then reach their own ceilings. So this repeats until the level stops rising. Each contender's `weight` must
 * hold its tenant's ceiling. */
static double find_level(struct lease_table *table, unsigned device)
{
    double unreserved = fmax(100.0 - lease_table_occupancy(table, device, NULL).share, 1), level = 0;
    for (double before = -1; level > before;) {
        double left = unreserved, weights = 0;
        struct lease *lease;
        TAILQ_FOREACH (lease, &table->leases, entry) {
            const struct contender *contender = contender_on(lease, device);
            if (!contender || lease->request.share)
                continue;
            /* Each of a tenant's leases stands for an equal part of it. */
            const struct tenant *tenant = contender->group;
            double part = 1.0 / lease_table_occupancy(table, device, lease->key.tenant).unshared_leases;
            if (contender->weight <= level * tenant->weight)
                left -= part * contender->weight;
            else
                weights += part * tenant->weight;
        }
        before = level;
        level = weights > 0 ? left / weights : level;
    }
    return level;
}

void fit_weigh(struct lease_table *table, unsigned device)
{
    bool by_shares = table->config->scheduler == SCHEDULER_CREDIT;
    struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry) {
        struct contender *contender = contender_on(lease, device);
        if (!contender)
            continue;
        const struct tenant *tenant = tenant_of(lease);
        contender->priority = lease->request.priority;
        contender->share = by_shares ? lease->request.share / 100.0 : 0;
        contender->group = by_shares && lease->request.share ? NULL : tenant;
        if (!by_shares || lease->request.share)
            contender->weight = by_shares ? lease->request.share : tenant->weight;
        else if (tenant->share)
            contender->weight =
                fmax((double)tenant->share - lease_table_occupancy(table, device, tenant->name).share, 1);
        else
            contender->weight = 100;
    }
    if (!by_shares)
        return;
    double level = find_level(table, device);
    TAILQ_FOREACH (lease, &table->leases, entry) {
        struct contender *contender = contender_on(lease, device);
        if (contender && contender->group)
            contender->weight = fmin(contender->weight, level * tenant_of(lease)->weight);
    }
}
