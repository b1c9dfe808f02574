#include "server/usage/ledger_queries.h"

#include "base/log.h"

#include <stdio.h>

struct history ledger_history(struct ledger *ledger, const char *tenant, const char *job, const char *device_name,
                              int64_t first_unattributed)
{
    sqlite3_stmt *statement = ledger_prepare(
        ledger,
        "SELECT status, sum(lease_seconds) - delayed, sum(gpu_seconds) / gpus, sum(round_trips), latency,"
        " iif(id < ?4, sum(joules), NULL)"
        " FROM (SELECT * FROM leases WHERE tenant = ?1 AND job = ?2 AND device = ?3 AND processes > 0"
        " AND status IS NOT NULL ORDER BY id DESC LIMIT 5) JOIN usage ON lease = id GROUP BY id ORDER BY id DESC",
        "ttti", tenant, job, device_name, first_unattributed);
    struct history history = {0};
    for (bool newest = true; sqlite3_step(statement) == SQLITE_ROW; newest = false) {
        bool failed = sqlite3_column_int(statement, 0) != 0;
        history.failed = history.failed || (newest && failed);
        if (!failed)
            history_merge(&history, &(struct history){
                                        .runs = 1,
                                        .seconds = sqlite3_column_double(statement, 1),
                                        .gpu_seconds = sqlite3_column_double(statement, 2),
                                        .round_trips = sqlite3_column_double(statement, 3),
                                        .latency = sqlite3_column_double(statement, 4),
                                        .metered_runs = sqlite3_column_type(statement, 5) != SQLITE_NULL,
                                        .joules = sqlite3_column_double(statement, 5),
                                    });
    }
    sqlite3_finalize(statement);
    return history;
}

bool ledger_each_run(struct ledger *ledger, bool (*take)(void *context, const struct ledger_run *run), void *context)
{
    sqlite3_stmt *statement = ledger_prepare(
        ledger,
        "SELECT id, started, max(total(lease_seconds) - delayed, total(gpu_seconds) / gpus), total(gpu_seconds),"
        " iif(max(estimated), -1, ifnull(sum(joules), -1)), gpus, share, processes, memory, exclusive"
        " FROM leases JOIN usage ON lease = id GROUP BY id",
        "");
    int status;
    while ((status = sqlite3_step(statement)) == SQLITE_ROW) {
        const struct ledger_run run = {
            .id = sqlite3_column_int64(statement, 0),
            .started = sqlite3_column_double(statement, 1),
            .seconds = sqlite3_column_double(statement, 2),
            .gpu_seconds = sqlite3_column_double(statement, 3),
            .joules = sqlite3_column_double(statement, 4),
            .gpus = sqlite3_column_int(statement, 5),
            .share = sqlite3_column_int(statement, 6),
            .processes = sqlite3_column_int(statement, 7),
            .memory = sqlite3_column_int64(statement, 8),
            .exclusive = sqlite3_column_int(statement, 9),
        };
        if (!take(context, &run))
            break;
    }
    if (status != SQLITE_DONE && status != SQLITE_ROW)
        log_error("cannot read the ledger \"%s\": %s.", ledger->path, sqlite3_errmsg(ledger->database));
    sqlite3_finalize(statement);
    return status == SQLITE_DONE;
}

double ledger_idle_watts(struct ledger *ledger)
{
    /* An hour is taken to be whole if the server ran in those before and after it. */
    sqlite3_stmt *statement =
        ledger_prepare(ledger,
                       "SELECT ifnull(avg(joules) / 3600, -1) FROM idle AS this WHERE NOT estimated AND"
                       " (SELECT count(DISTINCT hour) FROM idle WHERE device = this.device"
                       " AND hour IN (this.hour - 3600, this.hour + 3600)) = 2",
                       "");
    double watts = sqlite3_step(statement) == SQLITE_ROW ? sqlite3_column_double(statement, 0) : -1;
    sqlite3_finalize(statement);
    return watts;
}

static json_t *column_to_json(sqlite3_stmt *statement, int column)
{
    switch (sqlite3_column_type(statement, column)) {
    case SQLITE_INTEGER:
        return json_integer(sqlite3_column_int64(statement, column));
    case SQLITE_FLOAT:
        return json_real(sqlite3_column_double(statement, column));
    case SQLITE_TEXT:
        return json_string((const char *)sqlite3_column_text(statement, column));
    default:
        return json_null();
    }
}

static json_t *row_to_json(sqlite3_stmt *statement)
{
    json_t *row = json_object();
    for (int column = 0; column < sqlite3_column_count(statement); column++)
        json_object_set_new(row, sqlite3_column_name(statement, column), column_to_json(statement, column));
    return row;
}

json_t *ledger_lease_totals(struct ledger *ledger, int64_t id)
{
    sqlite3_stmt *statement = ledger_prepare(
        ledger,
        "SELECT total(gpu_seconds) AS gpu_seconds, total(joules) AS joules, sum(bytes_sent) AS bytes_sent,"
        " sum(bytes_received) AS bytes_received, sum(round_trips) AS round_trips, max(delayed) AS delayed,"
        " max(swaps) AS swaps, max(swapped_seconds) AS swapped_seconds"
        " FROM usage JOIN leases ON lease = id WHERE lease = ?",
        "i", id);
    json_t *totals = sqlite3_step(statement) == SQLITE_ROW ? row_to_json(statement) : json_object();
    sqlite3_finalize(statement);
    return totals;
}

static const struct {
    const char *name, *sql;
} groupings[] = {
    [GROUP_TENANT] = {"tenant", "tenant"},
    [GROUP_USER] = {"user", "coalesce(namespace, user, '')"},
    /* The Slurm plugin names its leases in the same way, so its jobs from before version 2 are grouped alike. */
    [GROUP_JOB] = {"job", "coalesce(namespace || '/' || pod, 'slurm-' || slurm_job, program)"},
    [GROUP_MODEL] = {"model", "device"},
};

const char *grouping_name(enum grouping group)
{
    return groupings[group].name;
}

bool ledger_report(struct ledger *ledger, const struct ledger_query *query, bool (*take)(void *context, json_t *row),
                   void *context)
{
    static const char *const formats[] = {"%Y-%m-%dT%H:00Z", "%Y-%m-%d", "%Y-%m", "total"};
    /* Grouped by tenant, the third column has the second's name and value, so a row has that field once. */
    char sql[1400];
    snprintf(sql, sizeof sql,
             "SELECT strftime(?1, hour, 'unixepoch') AS period, tenant, %s AS %s, count(DISTINCT lease) AS leases,"
             " total(lease_seconds) AS lease_seconds, total(gpu_seconds) AS gpu_seconds, sum(bytes_sent) AS bytes_sent,"
             " sum(bytes_received) AS bytes_received, sum(round_trips) AS round_trips, sum(joules) AS joules,"
             " total(joules * estimated) AS estimated_joules, total(lease_seconds * gpus) / 3600 AS device_hours,"
             " total(lease_seconds * ifnull(reserved, memory * gpus)) / (3600 << 30) AS reserved_gib_hours,"
             " total(lease_seconds * gpus * exclusive) / 3600 AS exclusive_hours FROM usage JOIN leases ON lease = id"
             " WHERE hour >= ?2 AND hour < ?3 AND (?4 IS NULL OR tenant = ?4) GROUP BY 1, 2, 3 UNION ALL"
             " SELECT strftime(?1, hour, 'unixepoch'), '(idle)', ?5, 0, 0.0, 0.0, 0, 0, 0, total(joules),"
             " total(joules * estimated), 0.0, 0.0, 0.0"
             " FROM idle WHERE hour >= ?2 AND hour < ?3 AND ?4 IS NULL GROUP BY 1 ORDER BY 1, 2, 3",
             groupings[query->group].sql, groupings[query->group].name);
    sqlite3_stmt *statement = ledger_prepare(ledger, sql, "tiitt", formats[query->by], query->since, query->until,
                                             query->tenant, query->group == GROUP_TENANT ? "(idle)" : "");
    int status;
    while ((status = sqlite3_step(statement)) == SQLITE_ROW && take(context, row_to_json(statement)))
        continue;
    if (status != SQLITE_DONE && status != SQLITE_ROW && status != SQLITE_INTERRUPT)
        log_error("cannot read the ledger \"%s\": %s.", ledger->path, sqlite3_errmsg(ledger->database));
    sqlite3_finalize(statement);
    return status == SQLITE_DONE;
}
