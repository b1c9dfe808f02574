#include "client/profile/collector.h"

#include "base/log.h"
#include "base/map.h"
#include "base/pace.h"
#include "client/state/device.h"
#include "client/state/observed.h"
#include "client/state/session.h"
#include "client/state/stats.h"
#include "generated/remote.h"
#include "profile/clock.h"
#include "profile/spool.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { PERIOD_US = 200000, FIRST_READINGS = 8, MOST_BYTES = 64 << 20 };

static atomic_bool due; /* records are wanted, and the workers have not been asked yet */
static _Atomic uint64_t dropped_for_consumer;

/* It guards what follows. It is held across round trips, and no other lock is held when it is taken. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool for_spool, has_thread;
static work_consumer *consumer;
static struct map names; /* of kernels, by hash */
static struct source {
    bool timing;
    int64_t offset; /* from the worker's clock to this one */
} sources[LINK_MAX_SERVERS];

/* ---- Clocks */

/* The worker read its clock after the question was sent and before the answer came, which bounds the offset. */
struct bounds {
    int64_t least, most;
};

static bool read_records(struct remote *remote, void *records, size_t size, struct bounds *bounds)
{
    uint64_t theirs = 0;
    int64_t before = clock_now_ns();
    if (remote_ydReadRecords_with(OPTIONS(.server = remote), records, size, &theirs) || theirs >> 60)
        return false;
    *bounds = (struct bounds){before - (int64_t)theirs, clock_now_ns() - (int64_t)theirs};
    return true;
}

/* The middle of the tightest bounds is right if the link is as quick one way as the other. */
static bool find_offset(struct remote *remote, int64_t *offset)
{
    struct bounds tightest = {INT64_MIN, INT64_MAX}, bounds;
    for (int i = 0; i < FIRST_READINGS; i++) {
        if (!read_records(remote, NULL, 0, &bounds))
            return false;
        tightest = (struct bounds){MAX(tightest.least, bounds.least), MIN(tightest.most, bounds.most)};
    }
    *offset = tightest.least / 2 + tightest.most / 2;
    return true;
}

/* ---- Records */

static void take_name(const struct record *record)
{
    char *text = map_get(&names, record->name) ? NULL : strdup(record_text(record));
    if (text && !map_put(&names, record->name, (uint64_t)text))
        free(text);
    if (for_spool)
        spool_name(record_text(record));
}

static void take_work(const struct work_record *sent, int64_t offset)
{
    struct work_record work = *sent;
    work.head.size = sizeof work;
    work.head.start += offset;
    work.head.end += offset;
    if (for_spool)
        spool_add(&work.head);
    if (consumer)
        consumer(&work, work.head.name ? (const char *)map_get(&names, work.head.name) : NULL);
}

static void fetch_from(struct remote *remote, bool last)
{
    struct source *source = &sources[remote->index];
    uint64_t size, dropped;
    if (!source->timing || remote_ydGatherRecords_with(OPTIONS(.server = remote), last, &size, &dropped))
        return;
    source->timing = !last;
    dropped_for_consumer += consumer ? dropped : 0;
    if (for_spool)
        spool_count(SPOOL_UNTIMED, dropped);
    uint8_t *bytes = size && size <= MOST_BYTES ? malloc(size) : NULL;
    struct bounds bounds;
    if (read_records(remote, bytes, bytes ? size : 0, &bounds)) {
        /* Clocks drift. The offset changes only as far as a reading proves it wrong, so a slow reading does no harm. */
        source->offset = MIN(MAX(source->offset, bounds.least), bounds.most);
        struct record_reader reader = {bytes, bytes ? bytes + size : NULL};
        for (const struct record *record; (record = record_next(&reader));) {
            if (record->type == RECORD_NAME)
                take_name(record);
            else if (record_is_work(record))
                take_work((const struct work_record *)record, source->offset);
        }
    }
    free(bytes);
}

void collector_spool_bytes(void)
{
    static _Atomic uint64_t noted;
    int64_t now = clock_now_ns();
    struct bytes_record record = {{.type = RECORD_BYTES, .size = sizeof record, .start = now, .end = now},
                                  stats_counters[STAT_BYTES_SENT],
                                  stats_counters[STAT_BYTES_RECEIVED]};
    if (atomic_exchange(&noted, record.sent + record.received) != record.sent + record.received)
        spool_add(&record.head);
}

uint64_t collector_take_dropped(void)
{
    return atomic_exchange(&dropped_for_consumer, 0);
}

/* ---- Starting and stopping */

/* The round trips in between are no part of the call that the thread may be in. */
static _Thread_local struct observed_call *interrupted;

static void begin(void)
{
    pthread_mutex_lock(&lock);
    interrupted = observed_now;
    observed_now = NULL;
    stats_ignore_trips(true);
}

static void end(void)
{
    stats_ignore_trips(false);
    observed_now = interrupted;
    pthread_mutex_unlock(&lock);
}

static void fetch_locked(bool last)
{
    if (!observed_work || call_check())
        return;
    observed_work = !last;
    FOR_EACH_REMOTE (remote)
        fetch_from(remote, last);
    if (for_spool)
        collector_spool_bytes();
}

/* In the child of a fork the session is not ready, and the lock may be held for ever. */
void collector_fetch(void)
{
    if (!session_ready)
        return;
    begin();
    fetch_locked(false);
    end();
}

static void *collector_main(void *unused)
{
    for (bool going = true; going;) {
        pace_sleep(PERIOD_US);
        begin();
        fetch_locked(false);
        going = has_thread = observed_work && session_ready;
        end();
    }
    return unused;
}

/* A profiler in the program may have been destroyed by now. */
static void stop_at_exit(void)
{
    if (!session_ready)
        return;
    begin();
    consumer = NULL;
    fetch_locked(true);
    end();
}

static void start_on(struct remote *remote)
{
    struct source *source = &sources[remote->index];
    unsigned method = YD_TIMING_NONE;
    source->timing =
        !remote_ydStartTiming_with(OPTIONS(.server = remote), &method) && find_offset(remote, &source->offset);
    if (!source->timing) {
        log_warn("%s cannot time work, so the profile has none of its devices. Upgrade that server.",
                 link_server_name(remote->link));
        return;
    }
    char text[400];
    snprintf(text, sizeof text, "on %s, timed by %s", link_server_name(remote->link),
             method == YD_TIMING_CUPTI ? "CUPTI" : "events");
    log_info("the profile's work runs %s.", text);
    for (int device = 0; for_spool && device < device_count; device++)
        if (device_remote(device) == remote)
            spool_add(&(struct record){RECORD_DEVICE, sizeof(struct record), device, spool_name(text), 0, 0});
}

static void start_locked(void)
{
    static bool hooked;
    if (!hooked)
        hooked = atexit(stop_at_exit) == 0;
    FOR_EACH_REMOTE (remote)
        start_on(remote);
    observed_work = true;
    if (!has_thread)
        has_thread = pace_start_thread("yonder-profile", collector_main, NULL) == 0;
}

void collector_start_if_due(void)
{
    if (!due || !session_ready || call_check())
        return;
    begin();
    if (due && !observed_work)
        start_locked();
    due = false;
    end();
}

void collector_want_for_spool(void)
{
    due = for_spool = true;
}

void collector_set_consumer(work_consumer *wanted)
{
    if (session.forked)
        return;
    begin();
    if (!wanted && session_ready)
        fetch_locked(!for_spool);
    consumer = wanted;
    due = (wanted || for_spool) && !observed_work;
    end();
    collector_start_if_due();
}
