#include "client/state/progress.h"

#include "client/state/context.h"
#include "client/state/event.h"
#include "client/state/range.h"

#include <pthread.h>
#include <sys/param.h>

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static atomic_int busy_contexts, gated_contexts;
static _Atomic uint64_t epoch;

uint64_t progress_submit(struct stream *stream)
{
    struct context *context = stream->context;
    pthread_mutex_lock(&lock);
    if (context->submitted == context->completed)
        busy_contexts++;
    if (context->last != stream->handle)
        context->others = context->submitted;
    context->last = stream->handle;
    uint64_t sequence = stream->submitted = ++context->submitted;
    /* The legacy stream waits for the blocking ones. */
    if (stream->blocking)
        context->legacy.submitted = context->submitted;
    pthread_mutex_unlock(&lock);
    return sequence;
}

void progress_gate(struct stream *stream)
{
    struct context *context = stream->context;
    pthread_mutex_lock(&lock);
    if (!context->gated && context->submitted != context->completed) {
        context->gated = true;
        gated_contexts++;
    }
    pthread_mutex_unlock(&lock);
}

void progress_note_upload(struct stream *stream, uint64_t sequence)
{
    struct context *context = stream->context;
    pthread_mutex_lock(&lock);
    stream->last_upload = sequence;
    if (sequence == MAX(context->completed, context->uploaded) + 1)
        context->uploaded = sequence;
    pthread_mutex_unlock(&lock);
}

static bool has_only_uploads_locked(const struct context *context)
{
    return context->uploaded == context->submitted && context->completed < context->submitted && busy_contexts == 1;
}

static bool is_done_locked(const struct stream *stream)
{
    return stream->submitted <= MAX(stream->completed, stream->context->completed);
}

static bool is_alone_locked(const struct context *context, CUstream stream)
{
    return context->last == stream && context->others <= context->completed;
}

struct progress_goal progress_of_stream(const struct stream *stream)
{
    const struct context *context = stream->context;
    pthread_mutex_lock(&lock);
    struct progress_goal goal = {
        .sequence = stream->submitted,
        .reached = is_done_locked(stream) && (!stream->blocking || is_done_locked(&context->legacy)),
        .alone = is_alone_locked(context, stream->handle),
        .only_uploads = has_only_uploads_locked(context),
        .ends_in_upload = stream->last_upload == stream->submitted,
        .watched = stream->watched == stream->submitted && !is_done_locked(stream),
    };

    pthread_mutex_unlock(&lock);
    return goal;
}

struct progress_goal progress_of_context(const struct context *context)
{
    pthread_mutex_lock(&lock);
    struct progress_goal goal = {
        .sequence = context->submitted,
        .reached = context->submitted == context->completed,
        .alone = is_alone_locked(context, context->last),
        .only_uploads = has_only_uploads_locked(context),
        .stream = context->last,
    };

    pthread_mutex_unlock(&lock);
    return goal;
}

bool progress_has_reached(CUcontext context_handle, CUstream handle, uint64_t sequence)
{
    const struct context *context = context_find(context_handle);
    if (!context)
        return true;
    const struct stream *stream = handle ? stream_find(handle) : &context->legacy;
    pthread_mutex_lock(&lock);
    bool reached = sequence <= context->completed || (stream && sequence <= stream->completed) ||
                   (stream && stream->blocking && sequence <= context->legacy.completed);
    pthread_mutex_unlock(&lock);
    return reached;
}

static void complete_locked(struct context *context, uint64_t sequence)
{
    sequence = MIN(sequence, context->submitted);
    if (sequence <= context->completed)
        return;
    context->completed = sequence;
    if (sequence == context->submitted) {
        busy_contexts--;
        gated_contexts -= context->gated;
        context->gated = false;
    }
}

void progress_context_done(struct context *context, uint64_t sequence)
{
    pthread_mutex_lock(&lock);
    complete_locked(context, sequence);
    pthread_mutex_unlock(&lock);
}

void progress_watch(struct stream *stream, uint64_t sequence)
{
    pthread_mutex_lock(&lock);
    stream->watched = sequence;
    pthread_mutex_unlock(&lock);
}

void progress_reach(struct stream *stream, uint64_t sequence)
{
    pthread_mutex_lock(&lock);
    stream->completed = MAX(stream->completed, sequence);
    if (is_alone_locked(stream->context, stream->handle))
        complete_locked(stream->context, sequence);
    pthread_mutex_unlock(&lock);
}

void progress_stream_done(uint64_t subject, uint64_t sequence)
{
    struct stream *stream = stream_of_message(subject);
    if (stream)
        progress_reach(stream, sequence);
}

void progress_event_done(CUevent handle, uint64_t sequence)
{
    struct event *event = event_find(handle);
    if (!event)
        return;
    uint64_t known = event->completed;
    while (known < sequence && !atomic_compare_exchange_weak(&event->completed, &known, sequence))
        continue;
}

bool progress_is_idle(void)
{
    return busy_contexts == 0;
}

bool progress_is_gated(void)
{
    return gated_contexts != 0;
}

uint64_t progress_epoch(void)
{
    /* Over shared memory the program can see the device's writes with no message, so then every call is a new epoch. */
    return range_totals.shared && range_totals.certain ? ++epoch : epoch;
}

void progress_next_epoch(void)
{
    epoch++;
}
