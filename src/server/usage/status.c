#include "server/usage/status.h"

#include "server/lease/contexts.h"
#include "server/lease/lending.h"

#include <math.h>
#include <string.h>

static json_t *describe_device(const struct metering *metering, unsigned device)
{
    const struct device_facts *facts = &metering->table->config->inventory.devices[device];
    const struct energy *energy = &metering->devices[device].energy;
    struct occupancy all = lease_table_occupancy(metering->table, device, NULL);
    bool metered = energy->source != ENERGY_UNKNOWN;
    return json_pack("{s:i, s:s, s:s, s:I, s:I, s:I, s:i, s:i, s:b, s:f, s:o?, s:o?, s:s?, s:[ii], s:I, s:I, s:I}",
                     "number", device, "name", facts->name, "uuid", facts->uuid, "memory", (json_int_t)facts->memory,
                     "memory_reserved", (json_int_t)all.reserved, "memory_used", (json_int_t)all.used, "share_reserved",
                     all.share, "leases", all.leases, "exclusive", all.exclusive, "utilisation", all.utilisation,
                     "watts", metered ? json_real(energy->watts) : NULL, "idle_watts",
                     metered ? json_real(metering_idle_watts(metering, device)) : NULL, "energy_source",
                     energy_source_name(energy->source), "compute_capability", facts->major, facts->minor,
                     "memory_swapped", (json_int_t)all.swapped, "memory_contexts", (json_int_t)all.resident_contexts,
                     "checkpoints_held", (json_int_t)all.checkpoints);
}

void status_add_outside(json_t *status, const struct lease_table *table, const char *cluster)
{
    for (unsigned device = 0; device < table->config->inventory.count; device++) {
        struct occupancy outside = lease_table_occupancy_outside(table, device, cluster);
        uint64_t memory = outside.reserved + outside.used_unreserved + outside.contexts;
        json_object_set_new(json_array_get(json_object_get(status, "devices"), device), "outside",
                            json_pack("{s:i, s:b, s:I, s:i}", "leases", outside.leases, "exclusive", outside.exclusive,
                                      "memory", (json_int_t)memory, "share", outside.share));
    }
}

static json_t *describe_request(const struct lease *lease)
{
    const struct lease_request *request = &lease->request;
    return json_pack("{s:s, s:s, s:I, s:i, s:b, s:s, s:o, s:I}", "tenant", lease->key.tenant, "program",
                     request->program, "memory",
                     (json_int_t)(lease->state == LEASE_ACTIVE ? lease->claims[0].memory : request->memory), "share",
                     request->share, "exclusive", request->exclusive, "priority", priority_name(request->priority),
                     "claimed_owner", owner_to_json(&request->owner), "spill", (json_int_t)request->spill);
}

static json_t *describe_residence(const struct lease *lease)
{
    const struct residence *residence = &lease->residence;
    struct footprint footprint = {0};
    lending_footprint(lease, lease->claims[0].device, &footprint);
    double out_us = 0, in_us = 0;
    for (unsigned slot = 0; slot < lease->reading_count; slot++) {
        out_us = fmax(out_us, lease->account->slots[slot].swap.out_us);
        in_us = fmax(in_us, lease->account->slots[slot].swap.in_us);
    }
    return json_pack(
        "{s:I, s:I, s:I, s:I, s:I, s:f, s:f, s:b, s:b, s:f, s:f}", "memory_swapped", (json_int_t)footprint.swapped,
        "memory_swappable", (json_int_t)(lease_is_stuck(lease) ? 0 : footprint.movable), "swap_held",
        (json_int_t)(lease->account ? account_host_held(lease->account) : 0), "swap_prefetched",
        (json_int_t)(lease->account ? account_prefetched(lease->account) : 0), "swaps", (json_int_t)residence->swaps,
        "swapped_seconds", residence->swapped_seconds, "idle_seconds", (double)lending_idle_us(lease) / 1e6,
        "swapping_out", residence->evicted_at && !residence->left_at, "awaits_memory", residence->question.is_open,
        "last_swap_out_seconds", out_us / 1e6, "last_swap_in_seconds", in_us / 1e6);
}

static json_t *describe_contexts(const struct lease *lease)
{
    uint64_t resident = 0;
    for (unsigned i = 0; i < lease->devices.count; i++)
        resident += contexts_of(lease->table->config, lease, &lease->claims[i]).resident;
    return json_pack("{s:I, s:i, s:I}", "memory_contexts", (json_int_t)resident, "checkpointed",
                     contexts_count(lease, CHECKPOINT_OUT, CHECKPOINT_CLEARED), "checkpoints_held",
                     (json_int_t)contexts_host_bytes(lease));
}

static json_t *describe_spilling(const struct lease *lease)
{
    const struct spill_costs *costs = &lease->spilling;
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:f}", "memory_spilled", (json_int_t)lease_memory_spilled(lease),
                     "most_spilled", (json_int_t)costs->most, "bytes_named", (json_int_t)costs->named,
                     "bytes_named_spilled", (json_int_t)costs->named_spilled, "spill_bytes_moved",
                     (json_int_t)costs->moved, "spill_moving_seconds", (double)costs->moving_ms / 1e3);
}

static json_t *describe_lease(const struct metering *metering, const struct lease *lease)
{
    json_t *devices = json_array();
    uint64_t used = 0;
    double utilisation = 0;
    for (unsigned i = 0; i < lease->devices.count; i++) {
        json_array_append_new(devices, json_integer(lease->claims[i].device));
        used += lease_memory_used(lease, i);
        utilisation += lease->claims[i].contender.utilisation / lease->devices.count;
    }
    struct usage sum = lease->total, *total = &sum;
    usage_add(&sum, &lease->earlier);
    bool metered = metering->devices[lease->claims[0].device].energy.source != ENERGY_UNKNOWN;
    json_t *description = describe_request(lease);
    json_object_update_new(
        description,
        json_pack("{s:I, s:o, s:i, s:I, s:I, s:f, s:f, s:f, s:I, s:I, s:I, s:o?}", "lease", (json_int_t)lease->id,
                  "devices", devices, "workers", lease->workers, "memory_used", (json_int_t)used, "pinned_memory_used",
                  (json_int_t)lease_memory_used(lease, ACCOUNT_HOST), "utilisation", utilisation, "lease_seconds",
                  total->lease_seconds, "gpu_seconds", total->gpu_seconds, "bytes_sent", (json_int_t)total->bytes_sent,
                  "bytes_received", (json_int_t)total->bytes_received, "round_trips", (json_int_t)total->round_trips,
                  "joules", metered ? json_real(total->joules) : NULL));
    json_object_set_new(description, "moving", json_boolean(lease->is_moving));
    json_object_set_new(description, "moved", json_boolean(lease->is_held_elsewhere && *lease->end_reason));
    json_object_set_new(description, "delayed_seconds", json_real(lease_delay(lease)));
    json_object_update_new(description, describe_residence(lease));
    json_object_update_new(description, describe_contexts(lease));
    json_object_update_new(description, describe_spilling(lease));
    return description;
}

static bool may_see(const char *tenant, const struct lease *lease)
{
    return !tenant || strcmp(tenant, lease->key.tenant) == 0;
}

json_t *status_describe_lease(const struct metering *metering, const struct lease *lease, const char *tenant)
{
    json_t *description = describe_lease(metering, lease), *rivals = json_array();
    for (const struct rival *rival = lease->rivals; rival < lease->rivals + LEASE_RIVALS; rival++) {
        bool is_shown = !tenant || strcmp(tenant, rival->tenant) == 0;
        if (rival->id)
            json_array_append_new(rivals, json_pack("{s:I, s:f, s:s*, s:s*}", "lease", (json_int_t)rival->id, "seconds",
                                                    rival->seconds, "tenant", is_shown ? rival->tenant : NULL,
                                                    "program", is_shown ? rival->program : NULL));
    }
    json_object_set_new(description, "rivals", rivals);
    return description;
}

json_t *status_describe(const struct metering *metering, const char *tenant)
{
    const struct lease_table *table = metering->table;
    json_t *devices = json_array(), *leases = json_array(), *queue = json_array();
    for (unsigned device = 0; device < table->config->inventory.count; device++)
        json_array_append_new(devices, describe_device(metering, device));
    const struct lease *lease;
    TAILQ_FOREACH (lease, &table->leases, entry)
        if (lease->state == LEASE_ACTIVE && may_see(tenant, lease))
            json_array_append_new(leases, describe_lease(metering, lease));
    int waiting = 0;
    TAILQ_FOREACH (lease, &table->queue, entry) {
        waiting += lease->position > 0;
        if (lease->position && may_see(tenant, lease)) {
            json_t *description = describe_request(lease);
            json_object_set_new(description, "position", json_integer(lease->position));
            json_array_append_new(queue, description);
        }
    }
    return json_pack("{s:s, s:s, s:s, s:b, s:o?, s:i, s:I, s:o, s:o, s:o}", "release", YONDER_VERSION, "kind",
                     inventory_kind_name(&table->config->inventory), "scheduler",
                     table->config->scheduler == SCHEDULER_CREDIT ? "credit" : "least-attained", "draining",
                     table->drain.is_on, "drain_deadline",
                     table->drain.deadline ? json_real(table->drain.deadline) : NULL, "waiting", waiting, "swap_size",
                     (json_int_t)table->config->swap_size, "devices", devices, "leases", leases, "queue", queue);
}
