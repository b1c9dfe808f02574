#include "server/usage/metrics.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

enum { PATIENCE_S = 10, MOST_HEADER_BYTES = 8192 };

struct family {
    const char *name, *help;
};

static const struct family device_families[] = {
    {"memory_bytes", "The device's memory."},
    {"memory_reserved_bytes", "Memory that leases have reserved."},
    {"memory_used_bytes", "Memory that leases have allocated."},
    {"memory_swapped_bytes", "The part of that which lies in host memory."},
    {"memory_contexts_bytes", "Memory that is counted for the contexts on the device."},
    {"checkpoints_held_bytes", "Host memory that is counted for the contexts that have left it."},
    {"share_reserved_ratio", "The part of the device's time that leases have reserved."},
    {"leases", "Leases on the device."},
    {"busy_seconds_total", "Time for which the device has had work."},
    {"energy_joules_total", "Energy drawn, idle included."},
    {"idle_energy_joules_total", "Energy drawn that no lease is charged for."},
};

static const struct family tenant_families[] = {
    {"leases", "Leases held."},
    {"waiting", "Requests in the queue."},
    {"memory_used_bytes", "Device memory allocated."},
    {"lease_seconds_total", "Time for which leases were held."},
    {"gpu_seconds_total", "Device time used."},
    {"energy_joules_total", "Energy used above idle."},
    {"sent_bytes_total", "Bytes that programs sent."},
    {"received_bytes_total", "Bytes that programs received."},
    {"round_trips_total", "Times that programs waited for the server."},
};

#define COUNT(array) (sizeof(array) / sizeof *(array))

static void introduce(struct evbuffer *out, const char *prefix, const struct family *family)
{
    evbuffer_add_printf(out, "# HELP yonder_%s%s %s\n# TYPE yonder_%s%s %s\n", prefix, family->name, family->help,
                        prefix, family->name, strstr(family->name, "_total") ? "counter" : "gauge");
}

static void add_escaped(struct evbuffer *out, const char *text)
{
    for (; *text; text++)
        evbuffer_add_printf(out, "%s%c", strchr("\\\"\n", *text) ? "\\" : "", *text == '\n' ? 'n' : *text);
}

static void print_devices(struct evbuffer *out, const struct metering *metering)
{
    const struct inventory *inventory = &metering->table->config->inventory;
    introduce(out, "device_", &(struct family){"info", "What the device is, and where its energy is read."});
    for (unsigned device = 0; device < inventory->count; device++) {
        const char *source = energy_source_name(metering->devices[device].energy.source);
        evbuffer_add_printf(out, "yonder_device_info{device=\"%u\",kind=\"%s\",energy_source=\"%s\",name=\"", device,
                            inventory_kind_name(inventory), source ? source : "");
        add_escaped(out, inventory->devices[device].name);
        evbuffer_add_printf(out, "\"} 1\n");
    }
    for (size_t family = 0; family < COUNT(device_families); family++) {
        introduce(out, "device_", &device_families[family]);
        for (unsigned device = 0; device < inventory->count; device++) {
            const struct device_usage *counters = &metering->devices[device];
            struct occupancy all = lease_table_occupancy(metering->table, device, NULL);
            bool metered = counters->energy.source != ENERGY_UNKNOWN;
            const double values[COUNT(device_families)] = {
                (double)inventory->devices[device].memory,
                (double)all.reserved,
                (double)all.used,
                (double)all.swapped,
                (double)all.resident_contexts,
                (double)all.checkpoints,
                all.share / 100.0,
                all.leases,
                counters->gpu_seconds,
                metered ? counters->energy.joules : NAN,
                metered ? counters->energy.idle_joules : NAN,
            };
            if (!isnan(values[family]))
                evbuffer_add_printf(out, "yonder_device_%s{device=\"%u\"} %.15g\n", device_families[family].name,
                                    device, values[family]);
        }
    }
}

static double tenant_value(const struct metering *metering, const char *tenant, size_t family)
{
    struct usage sum = {0};
    double leases = 0, waiting = 0, memory = 0;
    const struct tenant_total *total;
    SLIST_FOREACH (total, &metering->tenant_totals, entry)
        if (strcmp(total->tenant, tenant) == 0)
            sum = total->usage;
    const struct lease *lease;
    TAILQ_FOREACH (lease, &metering->table->leases, entry) {
        if (strcmp(lease->key.tenant, tenant) != 0)
            continue;
        usage_add(&sum, &lease->total);
        leases += lease->state == LEASE_ACTIVE;
        for (unsigned i = 0; i < lease->devices.count; i++)
            memory += (double)lease_memory_used(lease, i);
    }
    TAILQ_FOREACH (lease, &metering->table->queue, entry)
        waiting += lease->position && strcmp(lease->key.tenant, tenant) == 0;
    const double values[COUNT(tenant_families)] = {
        leases,
        waiting,
        memory,
        sum.lease_seconds,
        sum.gpu_seconds,
        sum.joules,
        (double)sum.bytes_sent,
        (double)sum.bytes_received,
        (double)sum.round_trips,
    };
    return values[family];
}

static void print_tenants(struct evbuffer *out, const struct metering *metering)
{
    const struct tenant_table *tenants = &metering->table->config->tenants;
    for (size_t family = 0; family < COUNT(tenant_families); family++) {
        introduce(out, "tenant_", &tenant_families[family]);
        for (const struct tenant *tenant = tenants->all; tenant < tenants->all + tenants->tenant_count; tenant++)
            evbuffer_add_printf(out, "yonder_tenant_%s{tenant=\"%s\"} %.15g\n", tenant_families[family].name,
                                tenant->name, tenant_value(metering, tenant->name, family));
    }
}

static void print_number(struct evbuffer *out, const char *name, const char *help, double value)
{
    introduce(out, "", &(struct family){name, help});
    evbuffer_add_printf(out, "yonder_%s %.15g\n", name, value);
}

static void print_by_cause(struct evbuffer *out, const struct family *family, const char *const *causes,
                           const uint64_t *counts, size_t count)
{
    introduce(out, "", family);
    for (size_t i = 0; i < count; i++)
        evbuffer_add_printf(out, "yonder_%s{cause=\"%s\"} %" PRIu64 "\n", family->name, causes[i], counts[i]);
}

static void print_waits(struct evbuffer *out, const struct counters *counters)
{
#define WAITS "yonder_queue_wait_seconds"
    evbuffer_add_printf(out, "# HELP " WAITS " How long the requests that were granted from the queue had waited.\n"
                             "# TYPE " WAITS " histogram\n");
    for (int bucket = 0, bound = 1; bucket < WAIT_BUCKETS; bucket++, bound *= 10)
        evbuffer_add_printf(out, WAITS "_bucket{le=\"%d\"} %" PRIu64 "\n", bound, counters->wait_buckets[bucket]);
    evbuffer_add_printf(out,
                        WAITS "_bucket{le=\"+Inf\"} %" PRIu64 "\n" WAITS "_sum %.15g\n" WAITS "_count %" PRIu64 "\n",
                        counters->waits, counters->wait_seconds, counters->waits);
}

static void print_server(struct evbuffer *out, const struct metering *metering)
{
    static const char *const refusals[REFUSAL_CAUSES] = {
        [REFUSAL_NO_ROOM] = "no_room",         [REFUSAL_CEILING] = "ceiling", [REFUSAL_TOO_LARGE] = "too_large",
        [REFUSAL_DRAINING] = "draining",       [REFUSAL_KEY] = "key",         [REFUSAL_VERSION] = "version",
        [REFUSAL_MAX_CLIENTS] = "max_clients",
    };
    static const char *const endings[ENDING_CAUSES] = {
        [ENDING_KILL] = "kill",
        [ENDING_DRAIN] = "drain",
        [ENDING_REVOKED] = "revoked",
        [ENDING_MAX_TIME] = "max_time",
        [ENDING_IDLE_TIMEOUT] = "idle_timeout",
        [ENDING_WORKERS_KILLED] = "workers_killed",
        [ENDING_RANK_MEMORY] = "rank_memory",
    };
    const struct counters *counters = &metering->table->counters;
    print_number(out, "swap_size_bytes", "The most host memory for swapped leases.",
                 (double)metering->table->config->swap_size);
    print_number(out, "swaps_total", "Times that a lease was swapped out.", (double)counters->swaps);
    print_number(out, "checkpoints_total", "Times that a process gave up its context.", (double)counters->checkpoints);
    introduce(out, "", &(struct family){"build_info", "The server's release and protocol."});
    evbuffer_add_printf(out, "yonder_build_info{version=\"" YONDER_VERSION "\",protocol=\"%d.%d\"} 1\n",
                        PROTOCOL_LINK_VERSION, PROTOCOL_CALL_VERSION);
    print_number(out, "draining", "1 while the server grants no leases.", metering->table->drain.is_on);
    print_number(out, "ledger_failing", "1 while the ledger cannot be written.",
                 recorder_is_failing(metering->recorder));
    print_number(out, "last_reload_failed", "1 if the last reload kept the old configuration.",
                 counters->last_reload_failed);
    print_number(out, "reload_failures_total", "Reloads that kept the old configuration.",
                 (double)counters->reload_failures);
    print_number(out, "moves_total", "Leases that have moved to another server.", (double)counters->moves);
    print_number(out, "move_failures_total", "Moves that left their lease here.", (double)counters->failed_moves);
    print_by_cause(out, &(struct family){"refusals_total", "Requests that this server turned away."}, refusals,
                   counters->refusals, REFUSAL_CAUSES);
    print_by_cause(out, &(struct family){"leases_ended_total", "Leases that the server ended, and not their clients."},
                   endings, counters->endings, ENDING_CAUSES);
    print_waits(out, counters);
}

/* A supervisor restarts a server that is unhealthy. That may cure one without a device. It would not cure a drain, a
 * full disk or a bad configuration, so those are only listed. */
static void on_health_request(struct evhttp_request *request, void *context)
{
    struct metering *metering = context;
    const struct lease_table *table = metering->table;
    bool healthy = table->config->inventory.count > 0;
    evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n%s%s%s", healthy ? "ok" : "no device",
                        table->drain.is_on ? "draining\n" : "",
                        recorder_is_failing(metering->recorder) ? "the ledger cannot be written\n" : "",
                        table->counters.last_reload_failed ? "the last reload failed\n" : "");
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", "text/plain; charset=utf-8");
    evhttp_send_reply(request, healthy ? HTTP_OK : HTTP_SERVUNAVAIL, healthy ? "OK" : "Service Unavailable", NULL);
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct metering *metering = context;
    metering_step(metering);
    struct evbuffer *out = evhttp_request_get_output_buffer(request);
    print_server(out, metering);
    print_devices(out, metering);
    print_tenants(out, metering);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                      "text/plain; version=0.0.4; charset=utf-8");
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

struct evhttp *metrics_serve(struct event_base *events, struct metering *metering, int listen_fd)
{
    struct evhttp *http = evhttp_new(events);
    if (!http || evhttp_set_cb(http, "/metrics", on_request, metering) != 0 ||
        evhttp_set_cb(http, "/healthz", on_health_request, metering) != 0 ||
        evhttp_accept_socket(http, listen_fd) < 0) {
        if (http)
            evhttp_free(http);
        close(listen_fd);
        return NULL;
    }
    evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
    evhttp_set_timeout(http, PATIENCE_S);
    evhttp_set_max_headers_size(http, MOST_HEADER_BYTES);
    evhttp_set_max_body_size(http, 0);
    return http;
}
