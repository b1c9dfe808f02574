#include "client/work/fence.h"

#include "client/rpc/owed_wait.h"
#include "client/state/capture.h"
#include "client/state/progress.h"
#include "client/state/session.h"
#include "generated/submit.h"

/* The last fences of destroyed streams, until the worker says that they have been passed. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fences orphans;
static atomic_bool any_orphan;

static size_t count_of(const struct fences *fences)
{
    return fences->list.size / sizeof(struct fence);
}

static struct fence *at(const struct fences *fences, size_t index)
{
    return (struct fence *)fences->list.bytes + index;
}

static void remove_at(struct fences *fences, size_t index)
{
    *at(fences, index) = *at(fences, count_of(fences) - 1);
    fences->list.size -= sizeof(struct fence);
}

/* Without its fence, memory could be given out while it is in use. */
static void append(struct fences *fences, struct fence fence)
{
    buffer_append(&fences->list, &fence, sizeof fence);
    if (fences->list.failed)
        session_abort("out of host memory");
}

static struct stream *stream_of(const struct fence *fence)
{
    return stream_of_message(fence->stream ? (uint64_t)fence->stream : (uint64_t)fence->context);
}

/* A stream's next work may also follow the legacy stream's, or what its whole context has been told to wait for. Only
 * work of its own makes its sequence number cover those. */
struct fence fence_now(struct stream *stream)
{
    owed_wait_pay_before(stream);
    struct progress_goal goal = progress_of_stream(stream);
    bool behind_legacy = false;
    if (stream->blocking) {
        struct progress_goal legacy = progress_of_stream(&stream->context->legacy);
        behind_legacy = !legacy.reached && legacy.sequence > goal.sequence;
    }
    if (behind_legacy || progress_is_gated() || context_any_green) {
        (void)remote_ydMarkStream(stream->handle);
        goal = progress_of_stream(stream);
    }
    stream->fenced = true;
    return (struct fence){stream->context->handle, stream->handle, goal.sequence, false, false};
}

static bool fence_is_passed(const struct fence *fence)
{
    if (progress_has_reached(fence->context, fence->stream, fence->sequence))
        return true;
    if (stream_of(fence))
        return false;
    bool passed = true;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count_of(&orphans); i++)
        passed &= at(&orphans, i)->stream != fence->stream;
    pthread_mutex_unlock(&lock);
    return passed;
}

static void watch(struct fence *fence)
{
    const struct stream *stream = stream_of(fence);
    if (fence->watched || !stream || capture_concerns(stream))
        return;
    CUcontext before = this_thread.current;
    this_thread.current = fence->context;
    fence->watched = !remote_ydWatchStream(fence->stream, progress_of_stream(stream).sequence);
    this_thread.current = before;
}

static void fence_await(const struct fence *fence)
{
    struct context *context = context_find(fence->context);
    if (!context_is_usable(context) || capture_count || progress_is_gated() || fence_is_passed(fence))
        return;
    struct stream *stream = stream_of(fence);
    uint64_t sequence = stream ? progress_of_stream(stream).sequence : progress_of_context(context).sequence;
    CUcontext before = this_thread.current;
    this_thread.current = fence->context;
    if (stream && !remote_ydWaitStream(fence->stream))
        progress_reach(stream, sequence);
    else if (!stream && !remote_ydWaitContext())
        progress_context_done(context, sequence);
    this_thread.current = before;
}

void fences_add(struct fences *fences, struct fence fence)
{
    for (size_t i = count_of(fences); i-- > 0;) {
        const struct fence *old = at(fences, i);
        bool alike = old->context == fence.context && old->stream == fence.stream && old->owed == fence.owed;
        if (alike && old->sequence >= fence.sequence)
            return;
        if (alike || fence_is_passed(old))
            remove_at(fences, i);
    }
    append(fences, fence);
}

void fences_merge(struct fences *fences, const struct fences *others)
{
    for (size_t i = 0; i < count_of(others); i++)
        fences_add(fences, *at(others, i));
}

/* The worker pushes at once what is done already, and any reply comes after that. */
void fences_ask(const struct fences *fences)
{
    for (size_t i = 0; i < count_of(fences); i++) {
        struct fence fence = *at(fences, i);
        const struct context *context = context_find(fence.context);
        if (!context || fence_is_passed(&fence))
            continue;
        fence.watched = false;
        watch(&fence);
        (void)remote_ydAwaitUnmapped_with(OPTIONS(.server = context_remote(context)));
    }
}

void fences_await(const struct fences *fences)
{
    for (size_t i = 0; i < count_of(fences); i++)
        fence_await(at(fences, i));
}

static bool check(struct fences *fences, bool for_reuse, const struct stream *stream)
{
    bool clear = true;
    for (size_t i = count_of(fences); i-- > 0;) {
        struct fence *fence = at(fences, i);
        if (for_reuse && (fence->owed || (stream && stream == stream_of(fence))))
            continue;
        if (fence_is_passed(fence)) {
            remove_at(fences, i);
            continue;
        }
        clear = false;
        if (!fence->owed)
            watch(fence);
    }
    return clear;
}

bool fences_are_passed(struct fences *fences)
{
    return check(fences, false, NULL);
}

bool fences_precede(struct fences *fences, const struct stream *stream)
{
    return check(fences, true, stream);
}

void fence_end_stream(struct stream *stream)
{
    struct fence last = {stream->context->handle, stream->handle, progress_of_stream(stream).sequence, false, false};
    if (!stream->fenced || fence_is_passed(&last))
        return;
    pthread_mutex_lock(&lock);
    append(&orphans, last);
    any_orphan = true;
    pthread_mutex_unlock(&lock);
    watch(&last);
}

void fence_note_done(uint64_t subject, uint64_t sequence)
{
    if (!any_orphan)
        return;
    pthread_mutex_lock(&lock);
    for (size_t i = count_of(&orphans); i-- > 0;)
        if ((uint64_t)at(&orphans, i)->stream == subject && at(&orphans, i)->sequence <= sequence)
            remove_at(&orphans, i);
    any_orphan = count_of(&orphans) != 0;
    pthread_mutex_unlock(&lock);
}
