#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/support/program.h"
#include "cli/support/table.h"
#include "job/pool_options.h"
#include "server/usage/ledger_queries.h"
#include "server/usage/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

enum { DAY_S = 86400 };

/* The numbers of a row. The last three are for billing: JSON always has them, and CSV and tables only with --group. */
static const char *const figures[] = {"leases",         "lease_seconds",      "gpu_seconds",    "bytes_sent",
                                      "bytes_received", "round_trips",        "joules",         "estimated_joules",
                                      "device_hours",   "reserved_gib_hours", "exclusive_hours"};

enum { FIGURE_COUNT = sizeof figures / sizeof *figures, BILLING_COUNT = 3 };

static int read_day(enum option_id id, int64_t offset, int64_t *out)
{
    if (!option_text(id))
        return 0;
    struct tm day = {0};
    const char *end = strptime(option_text(id), "%Y-%m-%d", &day);
    int written = day.tm_mday;
    *out = timegm(&day) + offset;
    return end && !*end && day.tm_mday == written && day.tm_year >= 70 ? 0
                                                                       : option_refuse(id, "a date such as 2027-01-31");
}

static int read_query(struct ledger_query *query)
{
    *query = (struct ledger_query){.until = INT64_MAX, .tenant = option_text(OPTION_TENANT)};
    unsigned by, group;
    if (option_choice(OPTION_BY, &by) < 0 || option_choice(OPTION_GROUP, &group) < 0 ||
        read_day(OPTION_SINCE, 0, &query->since) < 0 || read_day(OPTION_UNTIL, DAY_S, &query->until) < 0)
        return -EINVAL;
    query->by = by;
    query->group = group;
    if (query->tenant && !key_tenant_is_valid(query->tenant))
        return option_refuse(OPTION_TENANT, "a tenant's name");
    return query->since < query->until ? 0 : option_refuse(OPTION_UNTIL, "a day that is not before --since");
}

static void add_row(json_t *sums, json_t *row, enum grouping group)
{
    char key[300];
    snprintf(key, sizeof key, "%s\t%s\t%s", field_text(row, "period"), field_text(row, "tenant"),
             field_text(row, grouping_name(group)));
    json_t *sum = json_object_get(sums, key);
    if (!sum) {
        json_object_set_nocheck(sums, key, row);
        return;
    }
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        const char *name = figures[i];
        const json_t *more = json_object_get(row, name);
        if (json_is_integer(more))
            json_object_set_new(sum, name, json_integer((json_int_t)(field_count(sum, name) + field_count(row, name))));
        else if (json_is_real(more))
            json_object_set_new(sum, name, json_real(field_number(sum, name) + field_number(row, name)));
    }
}

static int by_text(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* Returns null if memory is short. */
static json_t *sum_up(const json_t *servers, enum grouping group)
{
    json_t *sums = json_object();
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *rows = json_object_get(json_array_get(servers, i), "rows");
        for (size_t j = 0; j < json_array_size(rows); j++)
            add_row(sums, json_array_get(rows, j), group);
    }
    const char **keys = calloc(json_object_size(sums) + 1, sizeof *keys);
    json_t *rows = keys ? json_array() : NULL;
    size_t count = 0;
    for (void *at = json_object_iter(sums); rows && at; at = json_object_iter_next(sums, at))
        keys[count++] = json_object_iter_key(at);
    if (count > 0)
        qsort(keys, count, sizeof *keys, by_text);
    for (size_t i = 0; i < count; i++)
        json_array_append(rows, json_object_get(sums, keys[i]));
    free(keys);
    json_decref(sums);
    return rows;
}

static json_t *ask_servers(const struct ledger_query *query, bool *complete)
{
    json_t *servers = ask_all_servers(json_pack("{s:s, s:i, s:i, s:I, s:I, s:s*}", "ask", "usage", "by", query->by,
                                                "group", query->group, "since", (json_int_t)query->since, "until",
                                                (json_int_t)query->until, "tenant", query->tenant));
    size_t failures = fanout_warn_of_failures(servers);
    *complete = failures == 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        const json_t *server = json_array_get(servers, i);
        if (*field_text(server, "incomplete")) {
            log_error("%s cannot write its ledger: %s. Its latest usage is missing from this report until it can.",
                      field_text(server, "server"), field_text(server, "incomplete"));
            *complete = false;
        }
    }
    json_t *rows = failures < json_array_size(servers) ? sum_up(servers, query->group) : NULL;
    json_decref(servers);
    return rows;
}

static bool has_empty_spool(const char *ledger_path)
{
    size_t waiting = spool_count(ledger_path);
    if (waiting)
        log_error("\"%s\" lacks %zu records that its server could not write. They wait in \"%s" SPOOL_SUFFIX
                  "\", and a server adds them once the disk has room.",
                  ledger_path, waiting, ledger_path);
    return waiting == 0;
}

static bool append_row(void *rows, json_t *row)
{
    return json_array_append_new(rows, row) == 0;
}

static json_t *read_file(const struct ledger_query *query, bool *complete)
{
    struct ledger *ledger = ledger_open_to_read(option_text(OPTION_LEDGER));
    if (!ledger)
        return NULL;
    *complete = has_empty_spool(ledger->path);
    json_t *rows = json_array();
    bool whole = ledger_report(ledger, query, append_row, rows);
    ledger_close(ledger);
    if (!whole)
        json_decref(rows);
    return whole ? rows : NULL;
}

static int back_up(void)
{
    if (!option_text(OPTION_LEDGER) || option_flag(OPTION_SERVER)) {
        log_error(
            "--backup copies a file on this machine. Run it where the server is, and name the file with --ledger.");
        return EXIT_USAGE;
    }
    struct ledger *ledger = ledger_open_to_read(option_text(OPTION_LEDGER));
    bool complete = ledger && has_empty_spool(ledger->path);
    program_hold_signals(); /* or one would leave a temporary file as large as the ledger */
    bool copied = ledger && ledger_back_up(ledger, option_text(OPTION_BACKUP)) == 0;
    program_release_signals();
    ledger_close(ledger);
    return copied && complete ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* A spreadsheet would run a cell that starts like a formula, so such a cell gets a leading apostrophe. */
static void print_csv_text(const char *text)
{
    char clean[128];
    text_clean(clean, sizeof clean, text);
    bool quoted = strpbrk(clean, ",\"");
    printf("%s%s", quoted ? "\"" : "", *clean && strchr("=+-@", *clean) ? "'" : "");
    for (const char *at = clean; *at; at++)
        printf("%s%c", *at == '"' ? "\"" : "", *at);
    fputs(quoted ? "\"" : "", stdout);
}

static void print_csv(const json_t *rows, enum grouping group)
{
    const char *columns[3 + FIGURE_COUNT] = {"period", "tenant", grouping_name(group)};
    size_t count = group == GROUP_TENANT ? 2 : 3, first_billing = count + FIGURE_COUNT - BILLING_COUNT;
    memcpy(columns + count, figures, sizeof figures);
    count = first_billing + (option_flag(OPTION_GROUP) ? BILLING_COUNT : 0);
    for (size_t i = 0; i < count; i++)
        printf("%s%c", columns[i], i + 1 < count ? ',' : '\n');
    for (size_t row = 0; row < json_array_size(rows); row++) {
        for (size_t i = 0; i < count; i++) {
            const json_t *value = json_object_get(json_array_get(rows, row), columns[i]);
            if (json_is_string(value))
                print_csv_text(json_string_value(value));
            else if (json_is_integer(value))
                printf("%lld", json_integer_value(value));
            else if (json_is_real(value))
                printf("%.*f", i < first_billing ? 3 : 6, json_real_value(value));
            putchar(i + 1 < count ? ',' : '\n');
        }
    }
}

static void add_traffic(struct table *table, const json_t *row)
{
    table_cell(table, "%s", SIZE_TEXT(field_count(row, "bytes_sent")));
    table_cell(table, "%s", SIZE_TEXT(field_count(row, "bytes_received")));
    table_cell(table, "%llu", field_count(row, "round_trips"));
}

static void add_billing(struct table *table, const json_t *row)
{
    table_cell(table, "%.2f h", field_number(row, "device_hours"));
    table_cell(table, "%.2f GiB h", field_number(row, "reserved_gib_hours"));
    table_cell(table, "%.2f h", field_number(row, "exclusive_hours"));
}

static void print_table(const json_t *rows, enum grouping group)
{
    static const char *const titles[] = {"", "USER\t", "JOB\t", "MODEL\t"};
    bool billing = option_flag(OPTION_GROUP);
    char header[120];
    snprintf(header, sizeof header, "PERIOD\tTENANT\t%sLEASES\tHELD\tGPU TIME\t%s\tENERGY", titles[group],
             billing ? "DEVICES HELD\tRESERVED\tEXCLUSIVE" : "SENT\tRECEIVED\tROUND TRIPS");
    struct table table = table_create(group == GROUP_TENANT ? "llrrrrrrrl" : "lllrrrrrrrl", header);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        table_row(&table);
        table_cell(&table, "%s", field_text(row, "period"));
        table_cell(&table, "%s", field_text(row, "tenant"));
        if (group != GROUP_TENANT)
            table_cell(&table, "%s", field_text(row, grouping_name(group)));
        table_cell(&table, "%llu", field_count(row, "leases"));
        table_cell(&table, "%.1f s", field_number(row, "lease_seconds"));
        table_cell(&table, "%.1f s", field_number(row, "gpu_seconds"));
        (billing ? add_billing : add_traffic)(&table, row);
        double joules = field_number(row, "joules"), estimated = field_number(row, "estimated_joules");
        if (json_is_number(json_object_get(row, "joules")))
            table_cell(&table, "%.1f J", joules);
        else
            table_cell(&table, "-");
        table_cell(&table, estimated == 0 ? "" : estimated >= joules ? "(estimate)" : "(in part an estimate)");
    }
    if (json_array_size(rows) == 0)
        puts("Nothing is on record.");
    table_finish(&table, stdout);
}

int usage_main(char **operands)
{
    (void)operands;
    if (option_text(OPTION_BACKUP))
        return back_up();
    struct ledger_query query;
    bool as_json, as_csv, complete = true;
    if (read_query(&query) < 0 || option_switch(OPTION_JSON, &as_json) < 0 || option_switch(OPTION_CSV, &as_csv) < 0)
        return EXIT_USAGE;
    if (as_json && as_csv) {
        log_error("give --json or --csv, not both.");
        return EXIT_USAGE;
    }
    json_t *rows = option_text(OPTION_LEDGER) && !option_flag(OPTION_SERVER) ? read_file(&query, &complete)
                                                                             : ask_servers(&query, &complete);
    if (!rows)
        return EXIT_FAILURE;
    if (as_json)
        print_json("rows", rows);
    else if (as_csv)
        print_csv(rows, query.group);
    else
        print_table(rows, query.group);
    json_decref(rows);
    return complete ? EXIT_SUCCESS : EXIT_FAILURE;
}
