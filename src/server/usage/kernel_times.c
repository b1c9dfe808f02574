#include "server/usage/kernel_times.h"

#include "base/pace.h"
#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <string.h>

/* A mean remembers about this many launches, and a tenant's oldest rows make room for new ones. */
#define REMEMBERED "64"
#define MOST_ROWS "4096"

/* ---- The ledger */

static bool run(sqlite3_stmt *statement)
{
    bool is_done = sqlite3_step(statement) == SQLITE_DONE;
    sqlite3_finalize(statement);
    return is_done;
}

static bool add_row(struct ledger *ledger, const char *tenant, const char *device, json_t *row)
{
    json_int_t kernel, size, launches;
    double threads, seconds;
    return json_unpack(row, "[I, I, I, F, F]", &kernel, &size, &launches, &threads, &seconds) == 0 &&
           run(ledger_prepare(ledger,
                              "INSERT INTO kernels VALUES (?1, ?2, ?3, ?4, min(?5, " REMEMBERED "), ?6, ?7, ?8)"
                              " ON CONFLICT DO UPDATE SET launches = min(launches + ?5, " REMEMBERED "),"
                              " threads = (threads * launches + ?6 * ?5) / (launches + ?5),"
                              " seconds = (seconds * launches + ?7 * ?5) / (launches + ?5), updated = ?8",
                              "ttiiiddd", tenant, device, (int64_t)kernel, (int64_t)size, (int64_t)launches, threads,
                              seconds, pace_wall_clock()));
}

/* Nobody is billed by these rows, so those that the ledger cannot take now are dropped. */
static char *store_rows(struct ledger *ledger, json_t *input, const char *write_problem)
{
    const char *tenant, *device;
    json_t *answer, *rows;
    if (json_unpack(input, "[s, o]", &tenant, &answer) < 0 ||
        json_unpack(answer, "{s:s, s:o}", "device", &device, "kernels", &rows) < 0)
        return NULL;
    if (!write_problem && json_array_size(rows) && run(ledger_prepare(ledger, "BEGIN IMMEDIATE", ""))) {
        bool sound = true;
        for (size_t i = 0; sound && i < json_array_size(rows); i++)
            sound = add_row(ledger, tenant, device, json_array_get(rows, i));
        sound = sound && run(ledger_prepare(ledger,
                                            "DELETE FROM kernels WHERE rowid IN (SELECT rowid FROM kernels WHERE"
                                            " tenant = ? ORDER BY updated DESC LIMIT -1 OFFSET " MOST_ROWS ")",
                                            "t", tenant));
        if (!sound || !run(ledger_prepare(ledger, "COMMIT", "")))
            run(ledger_prepare(ledger, "ROLLBACK", ""));
    }
    return json_dumps(answer, JSON_COMPACT);
}

static char *add_stored_rows(struct ledger *ledger, json_t *input, const char *write_problem)
{
    (void)write_problem;
    const char *tenant;
    json_t *answer, *kernels;
    if (json_unpack(input, "[s, o, o]", &tenant, &answer, &kernels) < 0)
        return NULL;
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        json_int_t kernel = json_integer_value(json_array_get(kernels, i));
        sqlite3_stmt *found = ledger_prepare(
            ledger,
            "SELECT size, launches, threads, seconds FROM kernels WHERE tenant = ? AND device = ? AND kernel = ?",
            "tti", tenant, json_string_value(json_object_get(answer, "device")), (int64_t)kernel);
        while (sqlite3_step(found) == SQLITE_ROW)
            json_array_append_new(rows, json_pack("[I, i, i, f, f]", kernel, sqlite3_column_int(found, 0),
                                                  sqlite3_column_int(found, 1), sqlite3_column_double(found, 2),
                                                  sqlite3_column_double(found, 3)));
        sqlite3_finalize(found);
    }
    json_object_set_new(answer, "kernels", rows);
    return json_dumps(answer, JSON_COMPACT);
}

/* ---- The answers */

/* What the device draws above idle while it works: as its counter has shown so far, or else as configured. Negative if
 * that is unknown. */
static double work_watts(const struct metering *metering, unsigned device, bool *is_estimate)
{
    const struct device_usage *usage = &metering->devices[device];
    double configured = metering->table->config->watts;
    *is_estimate = usage->energy.source < ENERGY_NVML || usage->gpu_seconds < 1;
    if (!*is_estimate)
        return (usage->energy.joules - usage->energy.idle_joules) / usage->gpu_seconds;
    return configured > 0 ? fmax(configured - fmax(metering_idle_watts(metering, device), 0), 0) : -1;
}

static json_t *describe_device(const struct metering *metering, unsigned device)
{
    const struct lease_table *table = metering->table;
    bool is_estimate;
    double watts = work_watts(metering, device, &is_estimate);
    return json_pack("{s:s, s:s, s:i, s:b, s:f, s:o?, s:b}", "kind", inventory_kind_name(&table->config->inventory),
                     "device", table->config->inventory.devices[device].name, "leases",
                     lease_table_occupancy(table, device, NULL).leases, "draining", table->drain.is_on, "idle_watts",
                     metering_idle_watts(metering, device), "work_watts", watts < 0 ? NULL : json_real(watts),
                     "estimated", is_estimate);
}

/* A tenant's workers write the tallies, so they may hold anything. That can mislead only the same tenant. */
static json_t *take_tallies(struct roam_account *roam)
{
    json_t *rows = json_array();
    for (struct kernel_tally *tally = roam->tallies; tally < roam->tallies + ROAM_TALLIES; tally++) {
        uint64_t key = tally->key, launches = key ? (uint32_t)atomic_exchange(&tally->launches, 0) : 0;
        if (!launches)
            continue;
        double threads = (double)atomic_exchange(&tally->threads, 0) / (double)launches;
        double seconds = (double)atomic_exchange(&tally->nanoseconds, 0) / 1e9 / (double)launches;
        json_array_append_new(rows,
                              json_pack("[I, i, I, f, f]", (json_int_t)(key >> ROAM_SIZE_BITS),
                                        (int)(key % (1 << ROAM_SIZE_BITS)), (json_int_t)launches, threads, seconds));
    }
    return rows;
}

static json_t *describe_need(const struct roam_account *roam)
{
    if (!roam->needs_home)
        return json_null();
    char written[sizeof roam->reason] = "", clean[sizeof written];
    memcpy(written, roam->reason, sizeof written - 1);
    text_clean(clean, sizeof clean, written);
    return json_string(clean);
}

struct recorder_job *answer_with_progress(struct metering *metering, struct lease *lease,
                                          void (*done)(void *context, char *text), void *context)
{
    struct roam_account *roam = &lease->account->roam;
    atomic_compare_exchange_strong(&roam->state, &(uint32_t){ROAM_OFF}, ROAM_HOME);
    metering_step(metering);
    json_t *answer = describe_device(metering, lease->claims[0].device);
    json_object_update_new(answer,
                           json_pack("{s:I, s:i, s:b, s:o, s:b, s:i, s:I, s:f, s:o}", "lease", (json_int_t)lease->id,
                                     "gpus", lease->devices.count, "away", roam->state == ROAM_AWAY, "needs_home",
                                     describe_need(roam), "moving", lease->is_moving, "processes", lease->cuda_workers,
                                     "memory_used", (json_int_t)lease_memory_used(lease, 0), "gpu_seconds",
                                     lease->total.gpu_seconds, "kernels", take_tallies(roam)));
    json_t *input = json_pack("[s, o]", lease->key.tenant, answer);
    return recorder_submit(metering->recorder, (struct recorder_task){false, store_rows, input, done, context});
}

static unsigned choose_device(const struct lease_table *table, const char *model)
{
    unsigned best = 0, fewest = UINT_MAX;
    for (unsigned device = 0; device < table->config->inventory.count; device++) {
        unsigned leases = lease_table_occupancy(table, device, NULL).leases;
        if (leases < fewest && (!model || strcmp(table->config->inventory.devices[device].name, model) == 0)) {
            best = device;
            fewest = leases;
        }
    }
    return best;
}

struct recorder_job *answer_with_kernel_times(struct metering *metering, const char *tenant, const char *model,
                                              const json_t *kernels, void (*done)(void *context, char *text),
                                              void *context)
{
    json_t *input = json_pack("[s, o, o]", tenant, describe_device(metering, choose_device(metering->table, model)),
                              json_deep_copy(kernels));
    return recorder_submit(metering->recorder, (struct recorder_task){false, add_stored_rows, input, done, context});
}
