#include "worker/profile/events.h"

#include "profile/clock.h"
#include "worker/core/context.h"
#include "worker/profile/records.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    MOST_PENDING = 1 << 16, /* in one context */
    IDLE_NS = 50000,        /* work that starts this soon after its call has found the device idle */
    DRIFT = 10000,          /* two clocks differ by less than one part in this many */
};

struct timing {
    CUevent start, end;
    int64_t called; /* just before `start` was recorded */
    struct work_record work;
    void (*take)(const struct work_record *work);
};

struct timeline {
    CUcontext context;
    LIST_ENTRY(timeline) link;
    struct buffer added, spare; /* of timings and of events; `lock` guards these two */
    atomic_uint pending;
    struct buffer unfinished; /* timings that a gathering has taken over */
    CUevent anchor;           /* a recent event that has happened */
    int64_t anchor_time;      /* and when, by this machine's clock */
};

/* The dispatcher takes only `lock`, so it never waits while events are read. A change to the list takes `lock`, and a
 * removal takes `gathering` first. */
static pthread_mutex_t gathering = PTHREAD_MUTEX_INITIALIZER, lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static LIST_HEAD(, timeline) timelines;

/* Between events_begin and events_end. */
static struct timing begun;
static CUcontext begun_in;

/* ---- Recording */

static struct timeline *find_locked(CUcontext context)
{
    struct timeline *line = LIST_FIRST(&timelines);
    while (line && line->context != context)
        line = LIST_NEXT(line, link);
    return line;
}

static CUevent take_event_locked(struct timeline *line)
{
    CUevent event = NULL;
    if (!line->spare.size)
        return driver.cuEventCreate(&event, CU_EVENT_DEFAULT) ? NULL : event;
    line->spare.size -= sizeof event;
    memcpy(&event, line->spare.bytes + line->spare.size, sizeof event);
    return event;
}

static void spare_locked(struct timeline *line, CUevent event)
{
    void *slot = event ? buffer_extend(&line->spare, sizeof event) : NULL;
    if (slot)
        memcpy(slot, &event, sizeof event);
    else if (event)
        driver.cuEventDestroy_v2(event);
}

/* An event in the legacy stream makes other streams wait, but next to work it adds no wait that the work has not. In a
 * capture nothing runs, and an event would become part of the graph. */
bool events_begin(CUcontext context, CUstream stream)
{
    if (!context || context_is_capturing(stream))
        return false;
    CUcontext before = context_enter(context);
    pthread_mutex_lock(&lock);
    struct timeline *line = find_locked(context);
    if (!line && (line = calloc(1, sizeof *line))) {
        line->context = context;
        LIST_INSERT_HEAD(&timelines, line, link);
    }
    bool recorded = false;
    if (line && line->pending < MOST_PENDING) {
        begun.start = take_event_locked(line);
        begun.end = take_event_locked(line);
        begun.called = clock_now_ns();
        recorded = begun.start && begun.end && driver.cuEventRecord(begun.start, stream) == CUDA_SUCCESS;
        if (!recorded) {
            spare_locked(line, begun.start);
            spare_locked(line, begun.end);
        }
    }
    pthread_mutex_unlock(&lock);
    context_enter(before);
    begun_in = context;
    if (!recorded)
        records_drop(1);
    return recorded;
}

void events_end(CUstream stream, const struct work_record *work, void (*take)(const struct work_record *work))
{
    pthread_mutex_lock(&lock);
    struct timeline *line = find_locked(begun_in);
    bool recorded = line && work && driver.cuEventRecord(begun.end, stream) == CUDA_SUCCESS;
    struct timing *timing = recorded ? buffer_extend(&line->added, sizeof *timing) : NULL;
    if (timing) {
        *timing = (struct timing){begun.start, begun.end, begun.called, *work, take};
        line->pending++;
    } else if (line) {
        spare_locked(line, begun.start);
        spare_locked(line, begun.end);
    }
    pthread_mutex_unlock(&lock);
    if (work && !timing)
        records_drop(1);
}

/* ---- Reading */

static bool elapsed(CUevent from, CUevent to, int64_t *ns)
{
    float ms = 0;
    CUresult result = DRIVER_HAS(cuEventElapsedTime_v2) ? driver.cuEventElapsedTime_v2(&ms, from, to)
                                                        : driver.cuEventElapsedTime(&ms, from, to);
    *ns = (int64_t)((double)ms * 1e6);
    return result == CUDA_SUCCESS;
}

/* The driver gives only the time between two events, as a float. To keep that short, each gathering has a new anchor:
 * the start of its first work. Returns the time since the last anchor. */
static int64_t move_anchor(struct timeline *line, struct timing *first)
{
    int64_t distance = 0;
    if (line->anchor && elapsed(line->anchor, first->start, &distance))
        line->anchor_time += distance;
    else
        line->anchor_time = first->called;
    return MAX(distance, 0);
}

/* Sets the work's times, or leaves its end 0. */
static void measure(const struct timeline *line, CUevent anchor, struct timing *timing)
{
    int64_t offset = 0, length;
    if ((timing->start == anchor || elapsed(anchor, timing->start, &offset)) &&
        elapsed(timing->start, timing->end, &length)) {
        timing->work.head.start = line->anchor_time + offset;
        timing->work.head.end = timing->work.head.start + MAX(length, 0);
    }
}

/* Work cannot start before its call, and on an idle device it starts right after. So the anchor is moved until the
 * promptest work starts at its call: later as far as need be, and earlier no further than the clocks can have drifted.
 */
static int64_t correction(const struct timing *timings, size_t count, int64_t since_last_anchor)
{
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < count; i++)
        if (timings[i].work.head.end)
            least = MIN(least, timings[i].work.head.start - timings[i].called);
    return least > IDLE_NS ? 0 : -MIN(least, since_last_anchor / DRIFT);
}

static void report(struct timeline *line, struct timing *timings, size_t count)
{
    int64_t distance = move_anchor(line, timings);
    for (size_t i = 0; i < count; i++)
        measure(line, timings->start, &timings[i]);
    int64_t shift = correction(timings, count, distance);
    line->anchor_time += shift;
    for (struct timing *timing = timings; timing < timings + count; timing++) {
        if (!timing->work.head.end) {
            records_drop(1);
            continue;
        }
        timing->work.head.start += shift;
        timing->work.head.end += shift;
        timing->take(&timing->work);
    }
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count; i++) {
        spare_locked(line, i ? timings[i].start : line->anchor);
        spare_locked(line, timings[i].end);
    }
    pthread_mutex_unlock(&lock);
    line->anchor = timings->start;
    line->pending -= count;
}

static void gather(struct timeline *line)
{
    pthread_mutex_lock(&lock);
    size_t size = line->added.size;
    void *room = size ? buffer_extend(&line->unfinished, size) : NULL;
    if (room) {
        memcpy(room, line->added.bytes, size);
        line->added.size = 0;
    }
    pthread_mutex_unlock(&lock);

    /* What has finished is moved to the front, in its order. */
    struct timing *timings = (struct timing *)line->unfinished.bytes;
    size_t count = line->unfinished.size / sizeof *timings, finished = 0;
    for (size_t i = 0; i < count; i++) {
        if (driver.cuEventQuery(timings[i].end) == CUDA_ERROR_NOT_READY)
            continue;
        struct timing timing = timings[i];
        timings[i] = timings[finished];
        timings[finished++] = timing;
    }
    if (!finished)
        return;
    report(line, timings, finished);
    line->unfinished.size -= finished * sizeof *timings;
    memmove(timings, timings + finished, line->unfinished.size);
}

/* ---- Ending */

static void give_up(struct buffer *list)
{
    const struct timing *timings = (const struct timing *)list->bytes;
    size_t count = list->size / sizeof *timings;
    for (size_t i = 0; i < count; i++) {
        driver.cuEventDestroy_v2(timings[i].start);
        driver.cuEventDestroy_v2(timings[i].end);
    }
    records_drop(count);
    buffer_reset(list, 0);
}

static void destroy(struct timeline *line)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(line, link);
    pthread_mutex_unlock(&lock);
    give_up(&line->added);
    give_up(&line->unfinished);
    for (size_t i = 0; i < line->spare.size / sizeof(CUevent); i++)
        driver.cuEventDestroy_v2(((CUevent *)line->spare.bytes)[i]);
    if (line->anchor)
        driver.cuEventDestroy_v2(line->anchor);
    buffer_reset(&line->spare, 0);
    free(line);
}

/* A null context stands for all. */
static void gather_in(CUcontext context, bool last)
{
    pthread_mutex_lock(&gathering);
    pthread_mutex_lock(&lock);
    struct timeline *line = LIST_FIRST(&timelines);
    pthread_mutex_unlock(&lock);
    for (struct timeline *next; line; line = next) {
        next = LIST_NEXT(line, link);
        if (context && line->context != context)
            continue;
        CUcontext before = context_enter(line->context);
        gather(line);
        if (last)
            destroy(line);
        context_enter(before);
    }
    pthread_mutex_unlock(&gathering);
}

void events_gather(bool last)
{
    gather_in(NULL, last);
}

void events_drop_context(CUcontext context)
{
    gather_in(context, true);
}
