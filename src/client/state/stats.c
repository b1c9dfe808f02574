#include "client/state/stats.h"

#include "base/compat.h"
#include "base/log.h"
#include "base/map.h"
#include "base/pace.h"
#include "client/state/session.h"
#include "client/support/shortcut.h"

#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

bool stats_observing, stats_counting;
_Atomic uint64_t stats_counters[STAT_COUNT];

static char *folder;
static int64_t began_us;
static atomic_bool in_region, region_reported;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map trips_by_name, time_by_name;
static _Thread_local uint64_t trips_in_call, time_in_call;
static _Thread_local bool ignoring_trips;

__attribute__((constructor)) static void stats_init(void)
{
    const char *wanted = getenv("YONDER_STATS_DIR");
    folder = wanted && *wanted ? strdup(wanted) : NULL;
    began_us = pace_now_us();
    stats_observing = folder || log_enabled(LOG_LEVEL_TRACE);
    stats_counting |= stats_observing;
}

void stats_ignore_trips(bool ignore)
{
    ignoring_trips = ignore;
}

void stats_round_trip(int64_t since_us)
{
    if (ignoring_trips)
        return;
    stats_add(STAT_ROUND_TRIPS, 1);
    trips_in_call++;
    time_in_call += pace_now_us() - since_us;
}

static void charge(struct map *map, const char *name, uint64_t amount)
{
    map_put(map, (uint64_t)name, map_get(map, (uint64_t)name) + amount);
}

/* The start of a line of the trace: the thread, and the seconds since the process began. Finding those takes many times
 * as long as most calls, so it is left out unless the line will be written. */
#define TRACE(format, ...)                                                                                             \
    (log_enabled(LOG_LEVEL_TRACE)                                                                                      \
         ? log_trace("[%d] %.6f " format, gettid(), (double)(pace_now_us() - began_us) / 1e6, __VA_ARGS__)             \
         : (void)0)

void stats_callback(void)
{
    stats_add(STAT_CALLBACKS, 1);
    if (stats_observing)
        TRACE("%s", "a host function runs");
}

void stats_call(const char *name, CUresult result)
{
    stats_counters[STAT_CALLS]++;
    if (!trips_in_call) {
        TRACE("%s = %d", name, result);
        return;
    }
    TRACE("%s = %d, %lu round trips in %lu us", name, result, trips_in_call, time_in_call);
    pthread_mutex_lock(&lock);
    charge(&trips_by_name, name, trips_in_call);
    charge(&time_by_name, name, time_in_call ? time_in_call : 1);
    pthread_mutex_unlock(&lock);
    trips_in_call = time_in_call = 0;
}

static void clear_counters(void)
{
    for (int i = 0; i < STAT_COUNT; i++)
        stats_counters[i] = 0;
}

void stats_forget(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    trips_by_name = time_by_name = (struct map){0};
    in_region = region_reported = false;
    clear_counters();
}

/* Variants of a function (_v2, _ptsz) are reported under the name that programs write. */
static json_t *by_name(const struct map *map)
{
    json_t *totals = json_object();
    for (size_t i = 0; i < map->capacity; i++) {
        const char *symbol = (const char *)map->slots[i].key;
        if (!symbol)
            continue;
        size_t length = strcspn(symbol, "_");
        json_int_t before = json_integer_value(json_object_getn(totals, symbol, length));
        json_object_setn_new(totals, symbol, length, json_integer(before + (json_int_t)map->slots[i].value));
    }
    return totals;
}

static void write_report(void)
{
    if (!folder || !session.remotes)
        return;
    static const char *const names[STAT_SHORTCUTS] = {"calls",     "round_trips",     "bytes_sent", "bytes_received",
                                                      "callbacks", "untracked_bytes", "scan_us",    "pauses"};
    json_t *shortcuts = json_object();
    pthread_mutex_lock(&lock);
    json_t *report =
        json_pack("{s:s, s:o, s:o, s:o}", "transport", link_transport_name(session.remotes->link), "waited",
                  by_name(&trips_by_name), "waited_us", by_name(&time_by_name), "shortcuts", shortcuts);
    pthread_mutex_unlock(&lock);
    for (int i = 0; report && i < STAT_COUNT; i++) {
        json_t *count = json_integer((json_int_t)stats_counters[i]);
        if (i < STAT_SHORTCUTS)
            json_object_set_new(report, names[i], count);
        else
            json_object_set_new(shortcuts, shortcut_names[i - STAT_SHORTCUTS], count);
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d.json", folder, getpid());
    if (json_dump_file(report, path, 0) < 0)
        log_warn("cannot write the statistics to %s: %s", path, strerror(errno));
    json_decref(report);
}

__attribute__((destructor)) static void stats_fini(void)
{
    if (!region_reported)
        write_report();
}

void stats_begin_region(void)
{
    pthread_mutex_lock(&lock);
    map_fini(&trips_by_name);
    map_fini(&time_by_name);
    trips_by_name = time_by_name = (struct map){0};
    pthread_mutex_unlock(&lock);
    trips_in_call = time_in_call = 0;
    clear_counters();
    region_reported = false;
    in_region = true;
}

void stats_end_region(void)
{
    if (atomic_exchange(&in_region, false)) {
        write_report();
        region_reported = true;
    }
}
