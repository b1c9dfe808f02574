#include "server/lease/fit.h"

#include "base/text.h"
#include "pool/policy.h"

#include <math.h>
#include <string.h>

enum { LEAST_RESERVATION = 1 << 20 };

/* What a tenant holds on the whole server. */
struct holdings {
    unsigned gpus;
    uint64_t memory;
};

static const struct occupancy vacant;

static uint64_t less(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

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

static uint64_t unclaimed(const struct lease_table *table, unsigned device, const struct occupancy *all)
{
    return less(table->config->inventory.devices[device].memory, all->reserved + all->used_unreserved);
}

uint64_t fit_reservation(const struct lease_table *table, const struct tenant *tenant,
                         const struct lease_request *request, unsigned device, unsigned count)
{
    if (stated_memory(tenant, request) || !tenant->memory)
        return stated_memory(tenant, request);
    struct occupancy all = lease_table_occupancy(table, device, NULL);
    uint64_t rest =
        least(less(tenant->memory, holdings_of(table, tenant).memory) / count, unclaimed(table, device, &all));
    return rest > LEAST_RESERVATION ? rest : LEAST_RESERVATION;
}

/* How many more devices the tenant's ceilings allow. */
static unsigned allowance(const struct tenant *tenant, const struct lease_request *request, struct holdings holdings)
{
    uint64_t most = ACCOUNT_MAX_DEVICES;
    if (request->exclusive && (!tenant->exclusive || (tenant->share && tenant->share < 100)))
        return 0;
    if (tenant->gpus)
        most = least(most, less(tenant->gpus, holdings.gpus));
    if (tenant->memory)
        most = least(most, less(tenant->memory, holdings.memory) / least_memory(tenant, request));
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
           (reservation ? reservation <= less(memory, all->reserved + all->used_unreserved)
                        : LEAST_RESERVATION <= less(memory, all->reserved));
}

static bool has_room(const struct lease_table *table, const struct tenant *tenant, const struct lease_request *request,
                     unsigned device, const struct occupancy *all)
{
    bool reserves = stated_memory(tenant, request) || tenant->memory;
    return fit_has_room(table->config->inventory.devices[device].memory, all, request,
                        reserves ? least_memory(tenant, request) : 0);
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
        if (closed & 1U << device || !has_room(table, tenant, request, device, &all) ||
            !is_within_share(tenant, request, &own))
            continue;
        /* A request for all devices gets them in the server's order, so they all cost the same. */
        struct crowding crowding = {all.leases, all.load, all.utilisation};
        insert(out, costs, device,
               !request->gpus  ? 0
               : request->pack ? policy_pack_cost(crowding)
                               : policy_spread_cost(crowding));
    }
}

static void describe_ceilings(const struct tenant *tenant, char *text, size_t capacity)
{
    const char *lead = ", and allows this tenant at most";
    if (tenant->gpus) {
        text_append(text, capacity, "%s %u device%s", lead, tenant->gpus, tenant->gpus == 1 ? "" : "s");
        lead = ",";
    }
    if (tenant->memory) {
        text_append(text, capacity, "%s %s", lead, SIZE_TEXT(tenant->memory));
        lead = ",";
    }
    if (tenant->share)
        text_append(text, capacity, "%s a share of %u", lead, tenant->share);
    if (!tenant->exclusive)
        text_append(text, capacity, ", with no --exclusive");
}

static void explain(const struct lease_table *table, const struct tenant *tenant, bool possible, struct fit *fit)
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
    describe_ceilings(tenant, text, capacity);
}

void fit_find(const struct lease_table *table, const char *tenant_name, const struct lease_request *request,
              const struct precedence *ahead, struct fit *out)
{
    *out = (struct fit){0};
    const struct tenant *tenant = tenants_find(&table->config->tenants, tenant_name);
    if (!tenant || table->draining) {
        text_append(out->reason, sizeof out->reason, tenant ? "is draining" : "no longer knows this tenant");
        return;
    }
    struct device_list possible = {0}, available = {0};
    for (unsigned device = 0; device < table->config->inventory.count; device++)
        if (could_use(table, tenant, request, device))
            possible.numbers[possible.count++] = (uint8_t)device;
    list_available(table, tenant, request, ahead, &possible, &available);
    out->possible = (unsigned)least(possible.count, allowance(tenant, request, (struct holdings){0}));
    out->available = (unsigned)least(available.count, allowance(tenant, request, holdings_of(table, tenant)));
    if (request->devices.count) {
        out->possible = fit_wanted(request, out->possible);
        out->available = fit_wanted(request, out->available);
    }
    out->devices = request->devices.count ? request->devices : out->available ? available : possible;
    out->devices.count = (uint8_t)(out->available ? out->available : out->possible);
    if (!fit_wanted(request, out->available))
        explain(table, tenant, fit_wanted(request, out->possible), out);
}

/* The lease's entry in the device's scheduler, if it is active there and reserves no share. */
static struct contender *unshared(struct lease *lease, unsigned device)
{
    struct claim *claim = lease->state == LEASE_ACTIVE && !lease->request.share ? lease_claim_on(lease, device) : NULL;
    return claim ? &claim->contender : NULL;
}

static double greatest_weight(const struct lease *lease, unsigned device)
{
    const struct tenant *tenant = tenants_find(&lease->table->config->tenants, lease->key.tenant);
    if (lease->request.share || !tenant || !tenant->share)
        return lease->request.share ? lease->request.share : 100;
    struct occupancy own = lease_table_occupancy(lease->table, device, tenant->name);
    return fmax((double)tenant->share - own.share, 1) / own.unshared_leases;
}

void fit_weigh(struct lease_table *table, unsigned device)
{
    struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry)
        if (lease->state == LEASE_ACTIVE && lease_claim_on(lease, device))
            lease_claim_on(lease, device)->contender.weight = greatest_weight(lease, device);
    /* Leases without a share all get one weight, the `level`, unless their tenant's ceiling is lower. What such a lease
     * cannot take raises the level for the rest, which may then reach their own ceilings, so this repeats until the
     * level stops rising. */
    struct occupancy all = lease_table_occupancy(table, device, NULL);
    double level = 0;
    for (double before = -1; level > before;) {
        double left = fmax(100.0 - all.share, 1), takers = 0;
        TAILQ_FOREACH (lease, &table->leases, entry) {
            const struct contender *contender = unshared(lease, device);
            left -= contender && contender->weight <= level ? contender->weight : 0;
            takers += contender && contender->weight > level;
        }
        before = level;
        level = takers > 0 ? left / takers : level;
    }
    TAILQ_FOREACH (lease, &table->leases, entry)
        if (unshared(lease, device))
            unshared(lease, device)->weight = fmin(unshared(lease, device)->weight, level);
}
