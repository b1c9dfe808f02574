#include "worker/queue/depth.h"

#include "base/pace.h"
#include "worker/core/context.h"

#include <stdlib.h>

enum {
    FULL = 960, /* NVIDIA's driver takes 1,021 launches. The rest is room for the call that fills the stream. */
    MARKER_DISTANCE = 128,
    MOST_MARKERS = 16,
    POLL_US = 50,
    ARGUMENT_BYTES = 1024, /* a call's bytes lie in the queue too, and this many count as one more entry */
};

struct depth {
    struct attachment attachment;
    bool blocking;
    unsigned unmarked; /* entries behind the newest marker */
    atomic_uint marked;
    atomic_bool full;
    CUcontext context; /* of the markers; null while it is not listed */
    struct marker {
        CUevent event; /* kept for its next turn once it has happened */
        unsigned entries;
    } markers[MOST_MARKERS];
    unsigned oldest, count;
    LIST_ENTRY(depth) link;
};

/* Guards the list and the markers, which the thread that ends a context destroys. */
static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static LIST_HEAD(, depth) depths;
static atomic_int full_count;
static atomic_bool room_gained;

static void set_full_locked(struct depth *depth, bool full)
{
    if (depth->full && !full)
        room_gained = true;
    full_count += full - depth->full;
    depth->full = full;
}

static void clear_locked(struct depth *depth)
{
    for (struct marker *marker = depth->markers; marker < depth->markers + MOST_MARKERS; marker++) {
        if (marker->event)
            driver.cuEventDestroy_v2(marker->event);
        marker->event = NULL;
    }
    if (depth->context)
        LIST_REMOVE(depth, link);
    depth->context = NULL;
    depth->marked = depth->count = 0;
    set_full_locked(depth, false);
}

static void destroy_depth(struct attachment *depth)
{
    pthread_mutex_lock(&lock);
    clear_locked((struct depth *)depth);
    pthread_mutex_unlock(&lock);
    free(depth);
}

struct attachment *depth_create(unsigned stream_flags)
{
    struct depth *depth = calloc(1, sizeof *depth);
    if (!depth)
        return NULL;
    depth->attachment.destroy = destroy_depth;
    depth->blocking = !(stream_flags & CU_STREAM_NON_BLOCKING);
    return &depth->attachment;
}

/* After an error the driver refuses calls at once, so the stream then counts as drained. */
static void drop_passed_locked(struct depth *depth)
{
    CUcontext before = context_enter(depth->context);
    for (; depth->count; depth->count--, depth->oldest = (depth->oldest + 1) % MOST_MARKERS) {
        const struct marker *marker = &depth->markers[depth->oldest];
        if (driver.cuEventQuery(marker->event) == CUDA_ERROR_NOT_READY)
            break;
        depth->marked -= marker->entries;
    }
    context_enter(before);
    set_full_locked(depth, depth->marked >= FULL || depth->count == MOST_MARKERS);
}

/* An event in the legacy stream makes other streams wait, but directly behind work it adds no wait that the work has
 * not. Entries that cannot be marked are forgotten, since nothing would ever show them done. */
static void mark_locked(struct depth *depth, CUcontext context, CUstream stream)
{
    if (!depth->context)
        LIST_INSERT_HEAD(&depths, depth, link);
    depth->context = context;
    struct marker *marker = &depth->markers[(depth->oldest + depth->count) % MOST_MARKERS];
    marker->entries = depth->unmarked + 1;
    depth->unmarked = 0;
    CUcontext before = context_enter(context);
    if (!marker->event && driver.cuEventCreate(&marker->event, CU_EVENT_DISABLE_TIMING))
        marker->event = NULL;
    bool recorded = marker->event && driver.cuEventRecord(marker->event, stream) == CUDA_SUCCESS;
    context_enter(before);
    if (!recorded)
        return;
    depth->count++;
    depth->marked += marker->entries;
    if (depth->marked + MARKER_DISTANCE > FULL || depth->count == MOST_MARKERS)
        drop_passed_locked(depth);
}

static unsigned entries_of(const struct job *job)
{
    unsigned events = job->has_events ? 2 : 0;
    if (job->queue_entries)
        return events + job->queue_entries;
    return events + (job->frame.type == OP_ydLaunch ? 1 : 2) + job->frame.size / ARGUMENT_BYTES;
}

void depth_add(const struct job *job)
{
    struct object *owner = job->stream ? job->stream : object_find(job->frame.subject, KIND_CONTEXT);
    /* Only legacy streams and those of green contexts come here with no state, and neither kind is a blocking one. */
    if (!owner || (!owner->attachment && !(owner->attachment = depth_create(CU_STREAM_NON_BLOCKING))))
        return;
    struct depth *depth = (struct depth *)owner->attachment;
    unsigned entries = entries_of(job);
    depth->unmarked += entries;
    if (depth->unmarked < MARKER_DISTANCE && depth->marked + depth->unmarked < FULL)
        return;
    CUstream stream = job->stream ? (CUstream)job->stream->raw : NULL;
    CUcontext context = job_stream_context(job, stream);
    if (!context || context_is_capturing(stream)) {
        depth->unmarked -= entries;
        return;
    }
    pthread_mutex_lock(&lock);
    mark_locked(depth, context, stream);
    pthread_mutex_unlock(&lock);
}

bool depth_is_full(const struct object *stream)
{
    return stream && stream->attachment && ((const struct depth *)stream->attachment)->full;
}

bool depth_is_blocking(const struct object *stream)
{
    return stream->attachment && ((const struct depth *)stream->attachment)->blocking;
}

bool depth_any_full(void)
{
    return full_count != 0;
}

bool depth_poll(void)
{
    static int64_t polled_us;
    int64_t now = pace_now_us();
    if (now - polled_us >= POLL_US) {
        polled_us = now;
        pthread_mutex_lock(&lock);
        struct depth *depth;
        LIST_FOREACH (depth, &depths, link)
            if (depth->full)
                drop_passed_locked(depth);
        pthread_mutex_unlock(&lock);
    }
    return room_gained && atomic_exchange(&room_gained, false);
}

void depth_drop_context(CUcontext context)
{
    pthread_mutex_lock(&lock);
    for (struct depth *depth = LIST_FIRST(&depths), *next; depth; depth = next) {
        next = LIST_NEXT(depth, link);
        if (depth->context == context)
            clear_locked(depth);
    }
    pthread_mutex_unlock(&lock);
}
