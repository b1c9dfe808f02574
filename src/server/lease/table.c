#include "server/lease/table.h"

#include "base/deadline.h"
#include "base/log.h"
#include "base/saturate.h"
#include "base/text.h"
#include "link/servers.h"
#include "server/lease/contexts.h"
#include "server/lease/fit.h"
#include "server/lease/lending.h"
#include "server/lease/swap.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct lease *create(struct lease_table *table, const struct key *key, const struct lease_request *request,
                            enum lease_state state, struct fit *fit)
{
    struct lease *lease = calloc(1, sizeof *lease);
    if (!lease || getentropy(lease->token, sizeof lease->token) < 0 ||
        !(lease->account = account_create(&lease->account_fd))) {
        snprintf(fit->reason, sizeof fit->reason, "cannot make a lease: %m. Raise its limits on memory and files.");
        free(lease);
        return NULL;
    }
    lease->table = table;
    lease->state = state;
    lease->key = *key;
    lease->request = *request;
    lease->references = 1;
    lease->status = LEASE_NO_STATUS;
    lease->asked_at = deadline_in(0);
    return lease;
}

static void close_account(struct lease *lease)
{
    account_destroy(lease->account);
    close(lease->account_fd);
    lease->account = NULL;
}

static void log_event(const struct lease *lease, const char *event)
{
    char owner[OWNER_TEXT_SIZE];
    log_line(lease->table->config->logs_leases ? LOG_LEVEL_WARN : LOG_LEVEL_INFO,
             "lease %" PRId64 " of tenant \"%s\", for \"%s\" (claimed owner %s), %s.", lease->id, lease->key.tenant,
             lease->request.program, owner_describe(&lease->request.owner, owner), event);
}

static void log_start(const struct lease *lease)
{
    char event[160];
    snprintf(event, sizeof event, "starts on device%s", lease->devices.count == 1 ? "" : "s");
    for (unsigned i = 0; i < lease->devices.count; i++)
        text_append(event, sizeof event, "%s %u", i ? "," : "", lease->devices.numbers[i]);
    log_event(lease, event);
}

static void log_end(const struct lease *lease)
{
    char event[LEASE_REASON_SIZE + 80];
    snprintf(event, sizeof event, "ends after %.1f s", lease->total.lease_seconds);
    if (*lease->end_reason)
        text_append(event, sizeof event, ": %s", lease->end_reason);
    else if (lease->status != LEASE_NO_STATUS)
        text_append(event, sizeof event, " with status %d", lease->status);
    log_event(lease, event);
}

static void allow_spilling(struct lease *lease)
{
    lease->account->spill = lease->request.spill;
    lease->account->swap.spills = lease->request.spill != 0;
}

static bool is_of_same_tenant(const struct lease *other, const struct lease *lease)
{
    return other->state == LEASE_ACTIVE && strcmp(other->key.tenant, lease->key.tenant) == 0;
}

static void publish_import_holds(const struct lease *lease)
{
    bool is_held = false;
    const struct lease *other;
    TAILQ_FOREACH (other, &lease->table->leases, entry)
        is_held |= other->holds_imports && is_of_same_tenant(other, lease);
    TAILQ_FOREACH (other, &lease->table->leases, entry)
        if (is_of_same_tenant(other, lease))
            other->account->imports_wait = is_held;
}

/* Makes the lease active on the devices that `fit` has found. The caller has taken it out of the queue, if it was
 * there. */
static void grant(struct lease *lease, const struct fit *fit)
{
    struct lease_table *table = lease->table;
    const struct tenant *tenant = tenants_find(&table->config->tenants, lease->key.tenant);
    lease->devices = fit->devices;
    lease->devices.count = (uint8_t)fit_wanted(&lease->request, fit->available);
    uint64_t reserved = 0;
    for (unsigned i = 0; i < lease->devices.count; i++) {
        struct claim *claim = &lease->claims[i];
        claim->device = lease->devices.numbers[i];
        claim->memory = fit_reservation(table, tenant, &lease->request, claim->device, lease->devices.count);
        contender_init(&claim->contender);
        if (claim->memory)
            lease->account->terms[i].limit = lease->account->terms[i].size = claim->memory;
        struct occupancy all = lease_table_occupancy(table, claim->device, NULL);
        if (lease->devices.count == 1 &&
            !fit_has_room_with_contexts(table, claim->device, &all, &lease->request, claim->memory))
            swap_admit(lease);
        reserved += claim->memory;
    }
    if (tenant->pinned_memory || reserved)
        lease->account->terms[ACCOUNT_HOST].limit = tenant->pinned_memory ? tenant->pinned_memory : reserved;
    allow_spilling(lease);
    lease->account->swap.awaits_host = lease->request.spill != 0;
    lease->account->swap.checkpoints = table->config->checkpoint_after != 0;
    lease->started = lease->ended = pace_wall_clock();
    lease->metered_until = lease->active_at = deadline_in(0);
    lease->id = ++table->last_id;
    lease->state = LEASE_ACTIVE;
    lease->position = 0;
    TAILQ_INSERT_TAIL(&table->leases, lease, entry);
    publish_import_holds(lease);
    if (table->state)
        state_save_lease(table->state, lease);
    log_start(lease);
    table->on_change(table->context);
}

static void set_terms(struct lease_table *table, unsigned device)
{
    fit_weigh(table, device);
    swap_review(table, device);
    struct occupancy all = lease_table_occupancy(table, device, NULL);
    uint64_t memory = table->config->inventory.devices[device].memory, need = lending_total(table, device).need;
    struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry) {
        struct claim *claim = lease->state == LEASE_ACTIVE ? lease_claim_on(lease, device) : NULL;
        if (!claim || claim->memory || lease->residence.is_limited || table->is_adopting)
            continue;
        /* A lease with no reservation may use what others have not reserved, used or been granted. While nobody
         * reserves anything or is swapped, only the device limits it. */
        unsigned index = (unsigned)(claim - lease->claims);
        struct footprint own;
        lending_footprint(lease, device, &own);
        uint64_t left = saturating_sub(memory, saturating_sub(need, own.need) + occupancy_set_aside(&all));
        lease->account->terms[index].limit = all.reserved || all.is_swapping ? left : UINT64_MAX;
    }
}

static void review_queue(struct lease_table *table)
{
    struct precedence ahead = {0};
    unsigned position = 0;
    for (struct lease *lease = TAILQ_FIRST(&table->queue), *next; lease; lease = next) {
        next = TAILQ_NEXT(lease, entry);
        struct fit fit;
        fit_find(table, lease->key.tenant, &lease->request, &ahead, &fit);
        unsigned before = lease->position;
        if (fit_wanted(&lease->request, fit.available)) {
            TAILQ_REMOVE(&table->queue, lease, entry);
            counters_add_wait(&table->counters, (double)(deadline_in(0) - lease->asked_at) / 1e6);
            grant(lease, &fit);
        } else if (fit_wanted(&lease->request, fit.possible)) {
            lease->position = ++position;
            fit_note_waiter(table, lease, &ahead);
        } else {
            lease->position = 0;
        }
        if (lease->on_update && (lease->position != before || lease->state == LEASE_ACTIVE))
            lease->on_update(lease->context);
    }
}

void lease_table_review(struct lease_table *table)
{
    review_queue(table);
    for (unsigned device = 0; device < table->config->inventory.count; device++)
        set_terms(table, device);
}

void lease_table_fit(const struct lease_table *table, const char *tenant, const struct lease_request *request,
                     struct fit *out)
{
    struct precedence ahead = {0};
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->queue, entry)
        if (lease->position)
            fit_note_waiter(table, lease, &ahead);
    fit_find(table, tenant, request, &ahead, out);
}

struct lease *lease_table_request(struct lease_table *table, const struct key *key, const struct lease_request *request,
                                  bool wait, struct fit *fit)
{
    lease_table_fit(table, key->tenant, request, fit);
    if (!fit_wanted(request, wait ? fit->possible : fit->available)) {
        table->counters.refusals[fit->cause]++;
        return NULL;
    }
    struct lease *lease = create(table, key, request, LEASE_QUEUED, fit);
    if (!lease)
        return NULL;
    if (fit_wanted(request, fit->available))
        grant(lease, fit);
    else
        TAILQ_INSERT_TAIL(&table->queue, lease, entry);
    lease_table_review(table);
    return lease;
}

static bool replace_account(struct lease *lease, int account_fd)
{
    void *mapping = mmap(NULL, sizeof(struct account), PROT_READ | PROT_WRITE, MAP_SHARED, account_fd, 0);
    if (mapping == MAP_FAILED)
        return false;
    account_destroy(lease->account);
    lease->account = mapping;
    return dup3(account_fd, lease->account_fd, O_CLOEXEC) >= 0;
}

struct lease *lease_table_restore(struct lease_table *table, const struct lease_record *record, const struct key *key,
                                  int account_fd)
{
    struct lease *lease = create(table, key, &record->request, LEASE_OBSERVER, &(struct fit){0});
    if (lease && account_fd >= 0 && !replace_account(lease, account_fd)) {
        lease_table_release(lease);
        return NULL;
    }
    if (!lease)
        return NULL;
    memcpy(lease->token, record->token, sizeof lease->token);
    lease->devices = record->devices;
    for (unsigned i = 0; i < lease->devices.count; i++) {
        struct claim *claim = &lease->claims[i];
        claim->device = lease->devices.numbers[i];
        claim->memory = record->memory[i];
        contender_init(&claim->contender);
        if (claim->memory)
            lease->account->terms[i].limit = lease->account->terms[i].size = claim->memory;
    }
    lease->account->terms[ACCOUNT_HOST].limit = record->pinned_limit;
    allow_spilling(lease);
    swap_adopt(lease);
    table->may_have_checkpoints = true;
    lease->started = record->started;
    lease->ended = fmax(pace_wall_clock(), lease->started);
    lease->total.lease_seconds = lease->ended - lease->started;
    lease->metered_until = lease->active_at = deadline_in(0);
    lease->id = record->id;
    table->last_id = record->id > table->last_id ? record->id : table->last_id;
    lease->state = LEASE_ACTIVE;
    TAILQ_INSERT_TAIL(&table->leases, lease, entry);
    table->on_change(table->context);
    return lease;
}

struct lease *lease_table_observe(struct lease_table *table, const struct key *key, const struct device_list *devices,
                                  struct fit *fit)
{
    const struct lease_request request = {.devices = *devices};
    lease_table_fit(table, key->tenant, &request, fit);
    struct lease *lease = fit->possible ? create(table, key, &request, LEASE_OBSERVER, fit) : NULL;
    if (lease)
        lease->devices = fit->devices;
    return lease;
}

struct lease *lease_table_join(struct lease_table *table, const char *tenant, const uint8_t token[PROTOCOL_TOKEN_SIZE])
{
    struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry) {
        if (lease->state == LEASE_ACTIVE && !*lease->end_reason && strcmp(lease->key.tenant, tenant) == 0 &&
            CRYPTO_memcmp(lease->token, token, sizeof lease->token) == 0) {
            lease->references++;
            return lease;
        }
    }
    return NULL;
}

struct lease *lease_table_join_by_text(struct lease_table *table, const char *tenant, const char *token)
{
    uint8_t bytes[PROTOCOL_TOKEN_SIZE];
    return servers_parse_token(token, bytes) ? lease_table_join(table, tenant, bytes) : NULL;
}

struct lease *lease_table_find(const struct lease_table *table, int64_t id)
{
    struct lease *lease = TAILQ_FIRST(&table->leases);
    while (lease && (lease->id != id || lease->state != LEASE_ACTIVE))
        lease = TAILQ_NEXT(lease, entry);
    return lease;
}

struct lease *lease_table_next(const struct lease_table *table, unsigned device, bool is_sole, struct lease *lease)
{
    lease = lease ? TAILQ_NEXT(lease, entry) : TAILQ_FIRST(&table->leases);
    while (lease &&
           (lease->state != LEASE_ACTIVE || !lease_claim_on(lease, device) || (is_sole && lease->devices.count != 1)))
        lease = TAILQ_NEXT(lease, entry);
    return lease;
}

void lease_table_release(struct lease *lease)
{
    if (--lease->references > 0)
        return;
    struct lease_table *table = lease->table;
    lease_collect(lease);
    close_account(lease);
    explicit_bzero(lease->key.secret, sizeof lease->key.secret);
    if (lease->state == LEASE_ACTIVE) {
        lease->state = LEASE_ENDED;
        if (table->state)
            state_drop_lease(table->state, lease->id);
        log_end(lease);
        table->on_change(table->context);
    } else {
        if (lease->state == LEASE_QUEUED)
            TAILQ_REMOVE(&table->queue, lease, entry);
        free(lease);
    }
    lease_table_review(table);
}

void lease_table_forget(struct lease *lease)
{
    TAILQ_REMOVE(&lease->table->leases, lease, entry);
    free(lease);
}

bool lease_table_hold_imports(struct lease *lease)
{
    lease->holds_imports = true;
    publish_import_holds(lease);
    const struct lease *other;
    TAILQ_FOREACH (other, &lease->table->leases, entry)
        if (other != lease && is_of_same_tenant(other, lease) && other->account->has_imported)
            return true;
    return false;
}

void lease_table_release_imports(struct lease *lease)
{
    lease->holds_imports = false;
    publish_import_holds(lease);
}

static struct occupancy add_up(const struct lease_table *table, unsigned device, const char *tenant,
                               const char *but_cluster)
{
    struct occupancy sum = {0};
    struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry) {
        const struct claim *claim = lease->state == LEASE_ACTIVE ? lease_claim_on(lease, device) : NULL;
        if (!claim || (tenant && strcmp(tenant, lease->key.tenant) != 0) ||
            (but_cluster && strcmp(but_cluster, lease->request.owner.cluster) == 0))
            continue;
        uint64_t used = lease_memory_used(lease, (unsigned)(claim - lease->claims));
        struct context_bytes contexts = contexts_of(table->config, lease, claim);
        sum.leases++;
        sum.unshared_leases += !lease->request.share;
        sum.exclusive = sum.exclusive || lease->request.exclusive;
        sum.share += lease->request.share;
        sum.reserved += claim->memory;
        sum.used += used;
        sum.used_unreserved += claim->memory ? 0 : used;
        sum.swapped += lease_memory_swapped(lease);
        sum.contexts += contexts.all;
        sum.reserved_contexts += claim->memory ? contexts.all : 0;
        sum.resident_contexts += contexts.resident;
        sum.checkpoints += contexts_host_bytes(lease);
        sum.is_swapping = sum.is_swapping || sum.swapped || lease->residence.evicted_at;
        sum.load += claim->contender.load;
        sum.utilisation += claim->contender.utilisation;
    }
    return sum;
}

struct occupancy lease_table_occupancy(const struct lease_table *table, unsigned device, const char *tenant)
{
    return add_up(table, device, tenant, NULL);
}

struct occupancy lease_table_occupancy_outside(const struct lease_table *table, unsigned device, const char *cluster)
{
    return add_up(table, device, NULL, cluster);
}
