#include "server/usage/metrics.h"

#include <event2/buffer.h>
#include <event2/http.h>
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

static void on_request(struct evhttp_request *request, void *context)
{
    struct metering *metering = context;
    metering_step(metering);
    struct evbuffer *out = evhttp_request_get_output_buffer(request);
    introduce(out, "", &(struct family){"draining", "1 while the server grants no leases."});
    evbuffer_add_printf(out, "yonder_draining %d\n", metering->table->draining);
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
