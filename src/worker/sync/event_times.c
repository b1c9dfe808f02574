#include "worker/sync/event_times.h"

#include "base/map.h"
#include "worker/core/context.h"
#include "worker/core/driver.h"

#include <stdlib.h>

/* For each carried event's serial, the index of its `arrival` plus 1. An event ends with its context, and so does the
 * reference, so the reference of a live event is live. */
static struct map by_serial;
static struct buffer arrivals;

struct arrival {
    CUevent reference;
    double time_ms;
};

static CUresult ask_driver(float *milliseconds, CUevent start, CUevent end)
{
    if (!DRIVER_HAS(cuEventElapsedTime_v2))
        return driver.cuEventElapsedTime(milliseconds, start, end);
    return driver.cuEventElapsedTime_v2(milliseconds, start, end);
}

static bool measure(CUevent start, CUevent end, double *milliseconds)
{
    float measured = 0;
    driver_probing = true;
    CUresult result = ask_driver(&measured, start, end);
    driver_probing = false;
    *milliseconds = measured;
    return !result;
}

/* Null unless the event is still as it came. */
static const struct arrival *find_arrival(const struct object *event)
{
    uint64_t number = event ? map_get(&by_serial, event->serial) : 0;
    const struct arrival *arrival = number ? (const struct arrival *)arrivals.bytes + number - 1 : NULL;
    double since;
    return arrival && measure((CUevent)event->raw, arrival->reference, &since) && since >= 0 ? arrival : NULL;
}

/* `end` may be null, if `raw_end` is an event of the worker's own. Returns false if neither came with a move. */
static bool measure_carried(const struct object *start, const struct object *end, CUevent raw_end, double *milliseconds)
{
    const struct arrival *first = find_arrival(start), *last = find_arrival(end);
    double from = first ? first->time_ms : 0, to = last ? last->time_ms : 0;
    if (first && !last)
        measure(first->reference, raw_end, &to);
    if (last && !first)
        measure(last->reference, (CUevent)start->raw, &from);
    if (first || last)
        *milliseconds = to - from;
    return first || last;
}

CUresult event_times_measure(const struct object *start, const struct object *end, float *milliseconds)
{
    CUevent raw_end = end ? (CUevent)end->raw : NULL;
    CUresult result = ask_driver(milliseconds, start ? (CUevent)start->raw : NULL, raw_end);
    double corrected;
    if (!result && by_serial.count && start && measure_carried(start, end, raw_end, &corrected))
        *milliseconds = (float)corrected;
    return result;
}

static bool measure_any(const struct object *start, const struct object *end, CUevent raw_end, double *milliseconds)
{
    return measure_carried(start, end, raw_end, milliseconds) || measure((CUevent)start->raw, raw_end, milliseconds);
}

/* In the context's legacy stream. It has happened by the time that this returns. */
static CUresult record_reference(CUcontext context, CUevent *out)
{
    context_enter(context);
    CUresult result = driver.cuEventCreate(out, CU_EVENT_DEFAULT);
    if (!result)
        result = driver.cuEventRecord(*out, NULL);
    return result ? result : driver.cuEventSynchronize(*out);
}

static int compare_times(const void *a, const void *b)
{
    double first = ((const struct carried_event *)a)->time_ms, second = ((const struct carried_event *)b)->time_ms;
    return (first < second) - (first > second);
}

/* The driver answers in single precision, which blurs a short interval that lies long ago. So each event is measured
 * again from its neighbour. */
static void refine(struct carried_event *events, size_t count)
{
    qsort(events, count, sizeof *events, compare_times);
    const struct carried_event *later = NULL;
    for (struct carried_event *event = events; event < events + count; event++) {
        if (!event->is_timed)
            continue;
        const struct object *end = later ? object_find(later->handle, KIND_EVENT) : NULL;
        double interval;
        if (end && measure_any(object_find(event->handle, KIND_EVENT), end, (CUevent)end->raw, &interval))
            event->time_ms = later->time_ms - interval;
        later = event;
    }
}

static bool is_complete(const struct object *event)
{
    driver_probing = true;
    CUresult result = driver.cuEventQuery((CUevent)event->raw);
    driver_probing = false;
    return !result;
}

static CUresult list_context(CUcontext context, struct buffer *out)
{
    CUevent now;
    CUresult result = record_reference(context, &now);
    if (result)
        return result;
    size_t start = out->size;
    uint32_t cursor = 0;
    for (const struct object *event; (event = handle_next(&objects, &cursor));) {
        if (object_kind(event) != KIND_EVENT || event->context != context || !is_complete(event))
            continue;
        double age;
        bool is_timed = measure_any(event, NULL, now, &age);
        buffer_append(out, &(struct carried_event){event->entry.handle, is_timed, -age}, sizeof(struct carried_event));
    }
    if (out->size > start)
        refine((struct carried_event *)(out->bytes + start), (out->size - start) / sizeof(struct carried_event));
    driver.cuEventDestroy_v2(now);
    return out->failed ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult event_times_list(struct buffer *out)
{
    CUresult result = CUDA_SUCCESS;
    uint32_t cursor = 0;
    for (const struct object *context; !result && (context = object_next_context(&cursor));)
        result = list_context((CUcontext)context->raw, out);
    return result;
}

/* An event that a replayed capture has recorded is not complete until it is recorded again. */
static CUresult take_over_context(CUcontext context, const struct carried_event *events, size_t count)
{
    size_t first = arrivals.size / sizeof(struct arrival);
    context_enter(context);
    for (size_t i = 0; i < count; i++) {
        const struct object *event = object_find(events[i].handle, KIND_EVENT);
        if (!event || event->context != context || (!events[i].is_timed && is_complete(event)))
            continue;
        CUresult result = driver.cuEventRecord((CUevent)event->raw, NULL);
        if (result)
            return result;
        if (!events[i].is_timed)
            continue;
        buffer_append(&arrivals, &(struct arrival){NULL, events[i].time_ms}, sizeof(struct arrival));
        if (arrivals.failed || !map_put(&by_serial, event->serial, arrivals.size / sizeof(struct arrival)))
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUevent reference = NULL;
    CUresult result = record_reference(context, &reference);
    for (size_t i = first; i < arrivals.size / sizeof(struct arrival); i++)
        ((struct arrival *)arrivals.bytes)[i].reference = reference;
    return result;
}

CUresult event_times_take_over(const struct carried_event *events, size_t count)
{
    CUresult result = CUDA_SUCCESS;
    uint32_t cursor = 0;
    for (const struct object *context; !result && (context = object_next_context(&cursor));)
        result = take_over_context((CUcontext)context->raw, events, count);
    return result;
}
