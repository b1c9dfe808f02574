#include "cli/commands/status.h"

#include "base/options.h"
#include "base/pace.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/support/table.h"
#include "job/pool_options.h"

#include <stdlib.h>

json_t *status_fetch(void)
{
    return ask_all_servers(json_pack("{s:s}", "ask", "status"));
}

static bool is_set(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

static void add_memory_used(struct table *table, const json_t *user)
{
    unsigned long long used = field_count(user, "memory_used"), swapped = field_count(user, "memory_swapped");
    char notes[80] = "";
    if (swapped)
        text_append(notes, sizeof notes, " (%s swapped)", SIZE_TEXT(swapped));
    if (field_count(user, "memory_spilled"))
        text_append(notes, sizeof notes, " + %s spilled", SIZE_TEXT(field_count(user, "memory_spilled")));
    table_cell(table, "%s%s", SIZE_TEXT(used), notes);
}

static void add_device(struct table *table, const json_t *server, const json_t *device)
{
    table_row(table);
    table_cell(table, "%s/%llu", field_text(server, "server"), field_count(device, "number"));
    table_cell(table, "%s", field_text(device, "name"));
    table_cell(table, "%llu", field_count(device, "leases"));
    add_memory_used(table, device);
    table_cell(table, "%s", SIZE_TEXT(field_count(device, "memory_reserved")));
    table_cell(table, "%s", SIZE_TEXT(field_count(device, "memory_contexts")));
    table_cell(table, "%s", SIZE_TEXT(field_count(device, "memory")));
    table_cell(table, "%llu%%", field_count(device, "share_reserved"));
    table_cell(table, "%.0f%%", 100 * field_number(device, "utilisation"));
    const char *source = field_text(device, "energy_source");
    if (*source)
        table_cell(table, "%.0f W%s", field_number(device, "watts"),
                   strcmp(source, "estimate") == 0 ? " (estimate)" : "");
    else
        table_cell(table, "-");
    char state[64] = "";
    text_append(state, sizeof state,
                is_set(server, "draining")    ? "draining"
                : is_set(device, "exclusive") ? "exclusive"
                                              : "open");
    double left = field_number(server, "drain_deadline") - pace_wall_clock();
    if (left > 0)
        text_append(state, sizeof state, ", deadline in %.0f %s", left < 120 ? left : left / 60,
                    left < 120 ? "s" : "min");
    if (field_count(server, "waiting"))
        text_append(state, sizeof state, ", %llu waiting", field_count(server, "waiting"));
    table_cell(table, "%s", state);
}

static void add_lease(struct table *table, const json_t *server, const json_t *lease)
{
    char devices[128] = "";
    const json_t *numbers = json_object_get(lease, "devices");
    for (size_t i = 0; i < json_array_size(numbers); i++)
        text_append(devices, sizeof devices, "%c%d", i ? '+' : '/',
                    (int)json_integer_value(json_array_get(numbers, i)));
    table_row(table);
    table_cell(table, "%s%s", field_text(server, "server"), devices);
    if (numbers)
        table_cell(table, "%llu", field_count(lease, "lease"));
    else
        table_cell(table, "queued %llu", field_count(lease, "position"));
    table_cell(table, "%s", field_text(lease, "tenant"));
    add_memory_used(table, lease);
    table_cell(table, "%s", field_count(lease, "memory") ? SIZE_TEXT(field_count(lease, "memory")) : "-");
    if (field_count(lease, "share") && !is_set(lease, "exclusive"))
        table_cell(table, "%llu%%", field_count(lease, "share"));
    else
        table_cell(table, is_set(lease, "exclusive") ? "all" : "-");
    table_cell(table, "%.0f%%", 100 * field_number(lease, "utilisation"));
    table_cell(table, "%.0f s", field_number(lease, "lease_seconds"));
    table_cell(table, "%.1f s", field_number(lease, "gpu_seconds"));
    struct owner owner = owner_from_json(json_object_get(lease, "claimed_owner"));
    table_cell(table, "%s", owner_describe(&owner, (char[OWNER_TEXT_SIZE]){0}));
    const char *priority = field_text(lease, "priority");
    char program[160] = "";
    text_append(program, sizeof program, "%s", field_text(lease, "program"));
    if (*priority && strcmp(priority, "normal") != 0)
        text_append(program, sizeof program, " (%s priority)", priority);
    if (field_count(lease, "checkpointed"))
        text_append(program, sizeof program, " (checkpointed)");
    if (is_set(lease, "awaits_memory"))
        text_append(program, sizeof program, " (waits for memory)");
    table_cell(table, "%s", program);
}

static void add_all(struct table *table, const json_t *servers, const char *list,
                    void (*add)(struct table *table, const json_t *server, const json_t *item))
{
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i), *items = json_object_get(server, list);
        for (size_t j = 0; j < json_array_size(items); j++)
            add(table, server, json_array_get(items, j));
    }
}

void status_print(const json_t *servers, FILE *to)
{
    struct table table = table_create(
        "llrrrrrrrrl", "DEVICE\tNAME\tLEASES\tUSED\tRESERVED\tCONTEXTS\tMEMORY\tSHARES\tBUSY\tPOWER\tSTATE");
    add_all(&table, servers, "devices", add_device);
    table_finish(&table, to);
    table = table_create("lrlrrrrrrll",
                         "DEVICE\tLEASE\tTENANT\tUSED\tRESERVED\tSHARE\tBUSY\tAGE\tGPU TIME\tCLAIMED OWNER\tPROGRAM");
    add_all(&table, servers, "leases", add_lease);
    add_all(&table, servers, "queue", add_lease);
    if (json_array_size(table.rows) > 1)
        fputc('\n', to);
    table_finish(&table, to);
}

int status_main(char **operands)
{
    (void)operands;
    bool as_json;
    if (option_switch(OPTION_JSON, &as_json) < 0)
        return EXIT_USAGE;
    json_t *servers = status_fetch();
    if (!servers)
        return EXIT_FAILURE;
    if (as_json)
        print_json("servers", servers);
    else
        status_print(servers, stdout);
    size_t failures = fanout_warn_of_failures(servers), count = json_array_size(servers);
    json_decref(servers);
    return failures < count ? EXIT_SUCCESS : EXIT_FAILURE;
}
